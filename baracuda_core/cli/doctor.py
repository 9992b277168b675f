"""`doctor`: what is installed, and the command that installs what is not."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib import metadata

from baracuda_core import backends
from baracuda_core.backends.cuda import cache, libraries
from baracuda_core.backends.cuda.compiler import nvrtc_version
from baracuda_core.base import versions
from baracuda_core.base.errors import BaracudaError
from baracuda_core.cli.browse import table
from baracuda_core.planning.selection import tf32_override

_LIBRARIES = {
    "cuBLASLt": ("cublasLt", "nvmath.bindings.cublasLt"),
    "cuFFT": ("cufft", "nvmath.bindings.cufft"),
    "cuSOLVER": ("cusolver", "nvmath.bindings.cusolverDn"),
    "cuDNN": ("cudnn", "cudnn"),
}
_FRAMEWORKS = {"PyTorch": "torch", "JAX": "jax", "CuPy": "cupy", "transformers": "transformers"}
Finding = tuple[str, str, str]


def _probe(name: str, look: Callable[[], str]) -> Finding:
    try:
        return name, "ok", look()
    except BaracudaError as error:
        return name, "missing", str(error)


def _library(name: str, module: str) -> str:
    path = libraries.load(name)._name
    libraries.bindings(module)
    return path


def _gpu(device: str) -> str:
    backend = backends.backend_for(device)
    assert backend.gpu is not None
    old = "" if backend.gpu.capability >= 80 else "; kernels need sm_80 or newer"
    return f"{backend.model}, {backend.gpu.arch}, {(backend.free_bytes() or 0) >> 20} MiB free{old}"


def _nvrtc() -> Finding:
    try:
        major, minor = nvrtc_version()
    except BaracudaError as error:
        return "NVRTC", "missing", str(error)
    found = f"{major}.{minor}, {libraries.load('nvrtc')._name}"
    if reason := libraries.newer_than_driver("it", major):
        return "NVRTC", "too new", f"{found}: {reason}"
    for device in backends.devices()[1:]:
        with suppress(BaracudaError):  # the device's own row has it
            gpu = backends.backend_for(device).gpu
            if gpu and gpu.capability >= 80 and not libraries.nvrtc_knows(gpu.capability):
                return "NVRTC", "too old", f"{found}: it cannot compile for {gpu.arch}; upgrade it"
    return "NVRTC", "ok", found


def _framework(name: str, installed: Mapping[str, str]) -> tuple[str, str]:
    supported = f"supported: {versions.SUPPORTED[name]}"
    found = [d for d in installed if re.fullmatch(rf"{name}(-cuda\d+x)?", d)]
    if not found:
        wanted = f"cupy-cuda{libraries.cuda_major()}x" if name == "cupy" else name
        return "optional", f"{supported}; {versions.install_command(name, wanted)}"
    version = installed[found[0]]
    if versions.is_too_old(name, version):
        return "too old", f"{version}; {supported}; {versions.install_command(name, found[0])}"
    return "untested" if versions.is_untested(name, version) else "ok", f"{version}; {supported}"


def _findings() -> Iterator[Finding]:
    if version := libraries.driver_version():
        yield "driver", "ok", f"CUDA {version // 1000}.{version % 1000 // 10}"
    else:
        yield "driver", "missing", "ops run on the CPU; for a GPU, install NVIDIA's driver"
    for device in backends.devices()[1:]:
        yield _probe(device, partial(_gpu, device))
    yield _nvrtc()
    for name, parts in _LIBRARIES.items():
        yield _probe(name, partial(_library, *parts))

    # Of two copies, the earlier on the path is the one that is imported.
    installed = {(d.name or "").lower(): d.version for d in reversed([*metadata.distributions()])}
    for label, name in _FRAMEWORKS.items():
        yield label, *_framework(name, installed)
    yield "cache", "ok", str(cache.folder())
    if tf32_override() not in (None, "0"):
        yield (
            "TF32",
            "warning",
            "NVIDIA_TF32_OVERRIDE is set, so f32 products are not IEEE; unset it",
        )


def doctor() -> None:
    """Check the driver, NVRTC, NVIDIA's libraries and the frameworks."""
    print(table(["part", "state", "detail"], _findings()))
