"""The functions that formulas may call.

Each module here names a HEADER under kernels_cu/include/, and maps the FUNCTIONS that it defines to
their NumPy twins. A kernel includes only the headers that its formula needs.
"""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.base.dtypes import DType, e4m3
from baracuda_core.base.errors import RegistryError

Array = NDArray[Any]
COMPLEX_HEADER = "functions/complex.cuh"  # overloads, which share their twins with the real ones
_E4M3_MAX = 448


@cache
def _modules() -> list[Any]:
    return [import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]


@cache
def lookup(name: str) -> tuple[str, Callable[..., Any]]:
    """The header that defines a function, and its twin."""
    for module in _modules():
        if name in module.FUNCTIONS:
            return module.HEADER, module.FUNCTIONS[name]
    raise RegistryError(f"a formula calls {name}, which is no known function")


def is_function(name: str) -> bool:
    return any(
        name in module.FUNCTIONS
        for module in _modules()
        if module.__name__.rpartition(".")[2] != "operators"
    )


def from_scipy(name: str) -> Callable[..., Any]:
    """Imported on first use, which a process that only launches kernels never reaches."""
    return lambda *arguments: getattr(import_module("scipy.special"), name)(*arguments)


def in_float64(twin: Callable[..., Any]) -> Callable[..., Any]:
    """For a twin of several steps, whose roundings would add up in float32."""
    return lambda *arguments: twin(*(np.asarray(x, np.float64) for x in arguments))


def scalar(value: complex, dtype: DType) -> Any:
    """The Python number that a constant is in `dtype`."""
    if dtype.kind in ("int", "uint") and isinstance(value, int):
        value = np.uint64(value % 2**64).item()
    with np.errstate(all="ignore"):
        return cast(cast(value, dtype), dtype.wide).item()


def cast(value: Any, dtype: DType) -> Array:
    """As `convert` in dtypes.cuh. It copies only if it must."""
    array: Array = np.asarray(value)
    if array.dtype == dtype.numpy:
        return array
    if array.dtype.kind not in "biufc" or (array.dtype.kind == "f" and array.itemsize < 4):
        array = array.astype(np.float32)
    if array.dtype.kind == "c" and dtype.kind not in ("complex", "bool"):
        array = array.real
    if dtype.wide is not dtype:
        array = array.astype(np.float32, copy=False)
    if dtype is e4m3:
        array = np.asarray(np.clip(array, -_E4M3_MAX, _E4M3_MAX))
    if array.dtype.kind == "f" and dtype.kind in ("int", "uint") and dtype.itemsize < 4:
        array = array.astype(np.int32)
    return array.astype(dtype.numpy, copy=False)
