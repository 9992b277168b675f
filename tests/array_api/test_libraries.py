import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_scipy_scikit_learn_and_einops(device):
    hidden = (
        {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    )  # SciPy uses the default device
    command = [sys.executable, Path(__file__).with_name("libraries.py"), device]
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", **hidden}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
