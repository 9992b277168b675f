"""Finding NVIDIA's libraries and their Python bindings, each at its first use."""

import ctypes
import importlib
import re
from functools import cache
from pathlib import Path
from typing import Any

from baracuda_core.base.errors import BackendError, OutOfMemoryError

DRIVER = "libcuda.so.1"
# The libraries whose version is CUDA's own.
_VERSIONED = re.compile(r"/\S*/lib(?:cudart|nvrtc|cublasLt|cublas)\.so\.(\d+)\S*")


def driver_version() -> int | None:
    """13000 for CUDA 13.0; None with no driver. This does not initialise it."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


def loaded_libraries() -> dict[int, str]:
    """A file of each CUDA major version that this process has loaded."""
    maps = Path("/proc/self/maps").read_text()
    found = _VERSIONED.finditer(maps)
    return {int(match[1]): match[0] for match in found}


def cuda_major() -> int:
    """The one that a framework has loaded, if the driver runs it, or else the driver's."""
    most = (driver_version() or 13000) // 1000
    return max(min(max(loaded_libraries(), default=most), most, 13), 12)


def newer_than_driver(what: str, major: int) -> str | None:
    """Within a major version, any driver runs any toolkit's machine code and libraries."""
    most = (driver_version() or 0) // 1000
    if not 0 < most < major:
        return None
    packages = f", or uninstall CUDA {major}'s packages and run {install_command(what)}"
    return (
        f"{what} is from CUDA {major}, but the driver runs only CUDA {most}; "
        f"update the driver{packages * (most >= 12)}"
    )


def _too_new() -> str | None:
    loaded = loaded_libraries()
    return newer_than_driver(loaded[max(loaded)], max(loaded)) if loaded else None


def install_command(wanted: str) -> str:
    extra = f"cu{cuda_major()}" + (f",cudnn-cu{cuda_major()}" if wanted.startswith("cudnn") else "")
    return f"pip install '.[{extra}]' in Baracuda's source folder"


def require_one_major(path: str, loaded: dict[int, str]) -> None:
    """Two CUDA runtimes in one process fail in obscure ways, so a mismatch is refused."""
    match = _VERSIONED.fullmatch(path)
    if match and loaded and int(match[1]) not in loaded:
        raise BackendError(
            f"{path} is from CUDA {match[1]}, but this process has loaded {loaded[max(loaded)]}; "
            f"uninstall the first, and run pip install '.[cu{max(loaded)}]'"
        )


@cache
def bindings(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BackendError(
            f"{module} is missing ({error}); run {install_command(module)}"
        ) from None


@cache
def load(name: str) -> ctypes.CDLL:
    """A copy that a framework has already loaded comes first, then wheels, then a toolkit."""
    if name == "driver":
        return ctypes.CDLL(DRIVER)
    try:
        loaded = loaded_libraries()
        path = bindings("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path
        require_one_major(path, loaded)
        # NVRTC alone is of use without the driver: it compiles ahead for other machines.
        if name != "nvrtc" and (reason := _too_new()):
            raise BackendError(reason)
        return ctypes.CDLL(path)
    except BackendError:
        raise
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise BackendError(f"cannot load {name} ({reason}); run {install_command(name)}") from None


@cache
def nvrtc_knows(capability: int) -> bool:
    """sm_100 came with CUDA 12.8."""
    load("nvrtc")
    return capability in checked(bindings("cuda.bindings.nvrtc").nvrtcGetSupportedArchs(), "NVRTC")


@cache
def function_address(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0


def checked(result: tuple[Any, ...], action: str) -> Any:
    """The values that a cuda.bindings call returned after its status."""
    status, *values = result
    if status:
        message = f"{action} failed: {status.name}"
        if status.name.endswith("OUT_OF_MEMORY"):
            raise OutOfMemoryError(message)
        raise BackendError(f"{message}: {reason}" if (reason := _too_new()) else message)
    return values[0] if len(values) == 1 else values
