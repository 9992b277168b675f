"""Frameworks and NVIDIA's libraries of the wrong version are refused by name, and unharmed."""

import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import baracuda_core as bc
from baracuda_core.backends.cuda import libraries
from baracuda_core.base import versions
from baracuda_core.cli import doctor

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "accepted", "refused"),
    [
        (
            "torch",
            "2.10.0 2.11.0+cu130 2.12.0a0+git1f3 2.14.1 2.100.0 3.0.0.dev1",
            "2.9.1+cu128 1.13.1",
        ),
        ("jax", "0.10.0 0.10.0.dev20260401 0.11.2 1.0.0", "0.8.3 0.9.0.1 0.4.38"),
        ("cupy", "14.0.0rc1 14.2.0 15.0.0a1", "13.6.0 9.6.0"),
        ("transformers", "5.1.0 5.17.0 5.27.1 5.28.0.dev0", "4.57.6 5.0.0"),
    ],
)
def test_ranges(name, accepted, refused):
    for version in accepted.split():
        versions.require(name, version)
    for version in refused.split():
        with pytest.raises(ImportError, match=f"pip install '{name}.*>=") as caught:
            versions.require(name, version)
        assert isinstance(caught.value, bc.BaracudaError)
        assert f"{name} {version} is too old" in str(caught.value)
        assert str(versions.SUPPORTED[name]) in str(caught.value)


OLD = {
    "torch": "import torch as it; it.__version__ = '2.9.1'",
    "torch-without-exchange": "import torch as it; del it.Tensor.__dlpack_c_exchange_api__",
    "jax": "import jax as it; it.__version__ = '0.8.3'",
    "cupy": "it = sys.modules['cupy'] = type(sys)('cupy'); it.__version__ = '13.6.0'",
}


@pytest.mark.parametrize("case", OLD)
def test_an_adapter_refuses_before_it_loads_anything(case):
    adapter = f"baracuda_{case.partition('-')[0]}"
    code = f"""import sys
{OLD[case]}
for attempt in range(2):
    try:
        import {adapter}
    except ImportError as error:
        print(error)
assert not [name for name in sys.modules if name.startswith("{adapter}")]"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    reason = "lacks torch.Tensor.__dlpack_c_exchange_api__" if "-" in case else "is too old"
    assert done.stdout.count(reason) == 2


def test_the_manual_gives_the_ranges():
    manual = (ROOT / "docs/install.md").read_text()
    for name, supported in versions.SUPPORTED.items():
        assert f"| `{name}` | {supported} |" in manual


def findings():
    return {part: (state, detail) for part, state, detail in doctor._findings()}


def test_doctor_judges_the_frameworks(monkeypatch):
    installed = [("torch", "2.9.1"), ("torch", "2.13.0"), ("jax", "3.0"), ("cupy-cuda12x", "13.6")]
    found = [SimpleNamespace(name=name, version=version) for name, version in installed]
    monkeypatch.setattr(doctor, "metadata", SimpleNamespace(distributions=lambda: found))
    report = findings()
    assert report["PyTorch"][0] == report["CuPy"][0] == "too old"
    assert "pip install 'cupy-cuda12x>=14,<15'" in report["CuPy"][1]
    assert report["JAX"] == ("untested", "3.0; supported: 0.10 to 0.11")
    assert report["transformers"][0] == "optional"


@pytest.mark.parametrize(("driver", "state"), [(12080, "too new"), (13000, "ok"), (None, "ok")])
def test_nvrtc_newer_than_the_driver(monkeypatch, driver, state):
    bc.devices(), libraries.load("nvrtc")
    monkeypatch.setattr(libraries, "driver_version", lambda: driver)
    monkeypatch.setattr(libraries, "loaded_libraries", lambda: {13: "/wheel/libnvrtc.so.13"})
    monkeypatch.setattr(doctor, "nvrtc_version", lambda: (13, 5))
    monkeypatch.setattr(doctor, "backends", SimpleNamespace(devices=lambda: ["cpu"]))
    with pytest.raises(bc.BackendError, match="INVALID_IMAGE") as caught:
        libraries.checked((SimpleNamespace(name="CUDA_ERROR_INVALID_IMAGE"),), "loading a kernel")
    found, detail = doctor._nvrtc()[1:]
    assert found == state
    for text in detail, str(caught.value):
        assert ("runs only CUDA 12" in text and "'.[cu12]'" in text) == (state == "too new")


@pytest.mark.parametrize("nvrtc", ["12.6.77", "12.6.85"])
def test_cu12_admits_what_pytorch_pins_for_cuda_12_6(nvrtc):
    pins = {
        "cuda-bindings": "12.9.4",
        "nvidia-cublas-cu12": "12.6.4.1",
        "nvidia-cuda-nvrtc-cu12": nvrtc,
        "nvidia-cuda-runtime-cu12": "12.6.77",
        "nvidia-cudnn-cu12": "9.10.2.21",
        "nvidia-cufft-cu12": "11.3.0.4",
        "nvidia-cusolver-cu12": "11.7.1.2",
    }
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    ours = {r.name: r.specifier for r in map(Requirement, extras["cu12"] + extras["cudnn-cu12"])}
    assert [name for name, pin in pins.items() if pin not in ours[name]] == []
