"""Memory stays flat under load, and running out of it is an error like any other."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import baracuda_core as bc
import baracuda_torch as bt

REAL = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("backend", REAL)
def test_soak(backend, device, request):
    """At full size, four rounds make a million calls over 10,000 shapes."""
    full = backend == "cuda" or request.config.getoption("--full")
    shapes, repeats = (10_000, 25) if full else (1000, 8)
    script = Path(__file__).with_name("soak.py")
    command = [sys.executable, script, device, str(shapes), str(repeats)]
    # Free blocks in a thread's cache would count as memory in use.
    environment = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    _, warm, *_, last = rounds = [*map(json.loads, done.stdout.splitlines())]
    growth = {name: last[name] - warm[name] for name in last}
    calls, plans = 2 * shapes * repeats, 2 * shapes
    assert max(record["plans"] for record in rounds) <= 8192
    # Under malloc's smallest block for each call, and under an object for each plan.
    assert growth["host"] < 8 * calls, rounds
    assert growth["objects"] < plans / 2, rounds
    assert growth["peak_resident"] < 32 << 20, rounds
    assert growth["used"] == 0, rounds
    assert growth["reserved"] <= 64 << 20, rounds


@pytest.mark.parametrize("backend", REAL)
@pytest.mark.parametrize("ops", [bc.ops, bt])
def test_out_of_memory_and_the_next_call(ops, device):
    x = torch.ones(1, device=device)
    huge = x.expand(1 << 20, 1 << 28)
    for call in (lambda: ops.add(huge, 1), lambda: ops.full(huge.shape, 1.0, device=device)):
        with pytest.raises(MemoryError, match=r"^(add|full): ") as caught:
            call()
        assert isinstance(caught.value, bc.OutOfMemoryError)
        assert ops is bc.ops or isinstance(caught.value, torch.OutOfMemoryError)
        assert ops.add(x, 1).item() == 2
