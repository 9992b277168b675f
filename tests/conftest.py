import gc
import os
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

os.environ.setdefault("BARACUDA_CACHE_DIR", str(Path(__file__).parents[1] / ".cache"))
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".cache/jax"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # a GPU would take TF32
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The frameworks hold millions of objects, which each full collection would walk.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="every sample in every dtype and layout")
    parser.addoption("--ops", help="only these ops or families, separated by commas")
    parser.addoption("--nvrtc", action="store_true", help="NVRTC on every simulated kernel")


def pytest_collection_modifyitems(config, items):
    """With no GPU its tests are deselected: there are too many to set up and skip."""
    import baracuda_core as bc

    if len(bc.devices()) == 1:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("gpu")])
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    gc.freeze()


def _seed():
    """Each module and each test draws the same from PyTorch, whatever ran before it."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


def pytest_collectstart():
    _seed()


def pytest_runtest_setup():
    _seed()


def pytest_runtest_teardown(item):
    """Workers share a card, so none keeps what a large test left in PyTorch's cache."""
    if item.get_closest_marker("gpu"):
        import torch

        if torch.cuda.memory_reserved() > 2**30:
            gc.collect()
            torch.cuda.empty_cache()


@contextmanager
def using(backend, config):
    """Gives the device on which "cpu", "simulator", "simulator80" or "cuda" computes."""
    from baracuda_core.backends import serving_host
    from baracuda_core.backends.simulator import AMPERE, HOPPER, Simulator

    gpu = {"simulator": HOPPER, "simulator80": AMPERE}.get(backend)
    nvrtc = "all" if config.getoption("--nvrtc") else "templates"
    with serving_host(Simulator(gpu, nvrtc)) if gpu else nullcontext():
        yield "cuda:0" if backend == "cuda" else "cpu"


@pytest.fixture(params=["cpu", "simulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


@pytest.fixture
def device(backend, request):
    """Runs a test on each backend. Narrow them with `parametrize("backend", ...)`."""
    with using(backend, request.config) as name:
        yield name
