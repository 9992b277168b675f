"""Finding NVIDIA's libraries and their Python bindings, each at its first use."""

import ctypes
import importlib
import re
from functools import cache
from pathlib import Path
from typing import Any

from baracuda_core.errors import BackendError

DRIVER = "libcuda.so.1"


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
    found = re.finditer(r"/\S*/lib(?:cudart|nvrtc|cublasLt)\.so\.(\d+)\S*", maps)
    return {int(match[1]): match[0] for match in found}


def install_command() -> str:
    """For the major version that a framework has loaded, or else the driver's."""
    major = max(loaded_libraries(), default=(driver_version() or 13000) // 1000)
    return f"pip install '.[cu{min(max(major, 12), 13)}]' in Baracuda's source folder"


@cache
def bindings(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BackendError(f"{module} is missing ({error}); run {install_command()}") from None


@cache
def load(name: str) -> ctypes.CDLL:
    """A copy that a framework has already loaded comes first, then wheels, then a toolkit."""
    if name == "driver":
        return ctypes.CDLL(DRIVER)
    try:
        return ctypes.CDLL(bindings("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)
    except BackendError:
        raise
    except (RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise BackendError(f"cannot load {name} ({reason}); run {install_command()}") from None


def function_address(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0


def checked(result: tuple[Any, ...], action: str) -> Any:
    """The values that a cuda.bindings call returned after its status."""
    status, *values = result
    if status:
        raise BackendError(f"{action} failed: {status.name}")
    return values[0] if len(values) == 1 else values
