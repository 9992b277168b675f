"""Finding NVIDIA's libraries and their Python bindings, each at its first use."""

import ctypes
import importlib
import re
from functools import cache
from pathlib import Path
from typing import Any

from baracuda_core.errors import BackendError, OutOfMemoryError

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
    """The one that a framework has loaded, or else the driver's."""
    major = max(loaded_libraries(), default=(driver_version() or 13000) // 1000)
    return min(max(major, 12), 13)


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
        return ctypes.CDLL(path)
    except BackendError:
        raise
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise BackendError(f"cannot load {name} ({reason}); run {install_command(name)}") from None


def function_address(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0


def checked(result: tuple[Any, ...], action: str) -> Any:
    """The values that a cuda.bindings call returned after its status."""
    status, *values = result
    if status:
        error = OutOfMemoryError if status.name.endswith("OUT_OF_MEMORY") else BackendError
        raise error(f"{action} failed: {status.name}")
    return values[0] if len(values) == 1 else values
