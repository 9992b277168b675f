"""The NumPy twins of kernels_cu/include/math.cuh, and of its casts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.dtypes import DType, e4m3

Array = NDArray[Any]
_E4M3_MAX = 448

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "conj": np.conj,
    "exp": np.exp,
    "exp_approx": np.exp,
    "fmax": np.fmax,
    "isnan": np.isnan,
    "log": np.log,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "real": np.real,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "unit_interval": lambda bits: (bits >> 8).astype(np.float32) * np.float32(2**-24),
}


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
