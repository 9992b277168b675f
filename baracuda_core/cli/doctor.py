"""`doctor`: what is installed, and the command that mends what is not."""

from collections.abc import Callable, Iterator
from importlib import metadata

from baracuda_core import backends
from baracuda_core.backends.cuda import cache, libraries
from baracuda_core.backends.cuda.compiler import nvrtc_version
from baracuda_core.cli.browse import table
from baracuda_core.errors import BaracudaError
from baracuda_core.planning.selection import tf32_override

_LIBRARIES = {
    "cuBLASLt": ("cublasLt", "nvmath.bindings.cublasLt"),
    "cuFFT": ("cufft", "nvmath.bindings.cufft"),
    "cuSOLVER": ("cusolver", "nvmath.bindings.cusolverDn"),
    "cuDNN": ("cudnn", "cudnn"),
}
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


def _findings() -> Iterator[Finding]:
    if version := libraries.driver_version():
        yield "driver", "ok", f"CUDA {version // 1000}.{version % 1000 // 10}"
    else:
        yield "driver", "missing", "ops run on the CPU; for a GPU, install NVIDIA's driver"
    for device in backends.devices()[1:]:
        yield _probe(device, lambda device=device: _gpu(device))  # type: ignore[misc]
    yield _probe(
        "NVRTC", lambda: "{}.{}, {}".format(*nvrtc_version(), libraries.load("nvrtc")._name)
    )
    for name, parts in _LIBRARIES.items():
        yield _probe(name, lambda parts=parts: _library(*parts))  # type: ignore[misc]

    installed = {(d.name or "").lower(): d.version for d in metadata.distributions()}
    cupy = f"cupy-cuda{libraries.cuda_major()}x"
    for name, packages in (("PyTorch", ["torch"]), ("JAX", ["jax"]), ("CuPy", [cupy, "cupy"])):
        found = next((installed[package] for package in packages if package in installed), None)
        yield (name, "ok", found) if found else (name, "optional", f"pip install {packages[0]}")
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
