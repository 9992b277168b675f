"""NumPy's promotion, which includes the standard's. The ops follow PyTorch's, so operands are cast
first wherever the two differ."""

from functools import cache, reduce
from math import isfinite
from typing import Any

import numpy as np

from baracuda_core import ops
from baracuda_core.api import transfer
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, as_dtype
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.spec import Number

Array = Any  # a bc.Tensor, or what stands for one in a fused function
NUMBERS = bool, int, float, complex, np.generic


@cache
def internal(name: str) -> Any:
    """An op by its name, be it public or not."""
    return getattr(ops, f"_{name}")


def dtype_of(x: Array) -> DType:
    try:
        return as_dtype(x.dtype)
    except AttributeError:
        raise ArgumentTypeError(f"a {type(x).__name__} is not an array; use asarray") from None


@cache
def promoted(a: DType, b: DType) -> DType:
    whole, other = (b, a) if a.inexact else (a, b)
    if other.inexact and whole.kind in ("int", "uint") and whole.itemsize > 1:
        return dtypes.promote_types(
            other, dtypes.float32 if whole.itemsize == 2 else dtypes.float64
        )
    if dtypes.uint64 in (a, b) and "int" in (a.kind, b.kind):
        return dtypes.float64
    return dtypes.promote_types(a, b)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that an operation on these arrays, dtypes and numbers gives.

    A Python number takes the dtype of its company, unless it is of a higher kind.
    """
    strong, weak = [], []
    for x in arrays_and_dtypes:
        if isinstance(x, NUMBERS) and not isinstance(x, np.generic):
            weak.append(dtypes.OF_NUMBER.get(type(x)) or Number.of(x).dtype)
        else:
            strong.append(as_dtype(x if isinstance(x, type) else getattr(x, "dtype", x)))
    if not arrays_and_dtypes:
        raise ArgumentValueError("result_type needs an array, a dtype or a number")
    result = reduce(promoted, strong or weak)
    for dtype in weak:
        if not dtypes.can_cast(dtype, result):
            result = result.complex if result.inexact else dtype
    return result


def floating(dtype: DType) -> DType:
    return dtype if dtype.inexact else dtypes.float64


def cast(x: Array, dtype: DType) -> Array:
    return x if dtype_of(x) is dtype else ops.astype(x, dtype)


def as_floating(x: Array) -> Array:
    return cast(x, floating(dtype_of(x)))


def fits(number: Any, dtype: DType) -> bool:
    if not isinstance(number, int) or dtype.kind not in ("int", "uint"):
        return True
    count = 1 << 8 * dtype.itemsize
    return 0 <= number + (dtype.kind == "int") * count // 2 < count


def scalar(number: Any, dtype: DType, device: Any) -> Any:
    """A number as an op takes it, to meet `dtype`. Only a uint64 past 2^63 becomes a tensor."""
    number = number.item() if isinstance(number, np.generic) else number
    if isinstance(number, float) and dtype.kind in ("int", "uint"):
        require(isfinite(number), f"{number} does not fit in {dtype}")
        number = int(number)
    require(fits(number, dtype), f"{number} does not fit in {dtype}")
    if isinstance(number, int) and not fits(number, dtypes.int64):
        is_whole = dtype.kind == "uint"
        return transfer.asarray(number, dtype, device=device) if is_whole else float(number)
    return number


def as_shape(shape: Any) -> Any:
    """A size may be a 0-d array, as a count is."""
    if isinstance(shape, list | tuple):
        return [*map(as_shape, shape)]
    return shape.tolist() if hasattr(shape, "tolist") else shape


def filled(shape: Any, number: Any, dtype: DType, device: Any) -> Array:
    return ops.full(shape, scalar(number, dtype, device), dtype=dtype, device=device)


def in_dtype(dtype: DType, *operands: Any, as_arrays: bool = False) -> list[Any]:
    """Arrays and numbers, on which an op computes in `dtype`."""
    device = next((x.device for x in operands if not isinstance(x, NUMBERS)), None)

    def converted(x: Any) -> Any:
        if not isinstance(x, NUMBERS):
            return cast(x, dtype)
        is_array = as_arrays or device is None
        return filled((), x, dtype, device) if is_array else scalar(x, dtype, device)

    return [*map(converted, operands)]


def common(*operands: Any) -> list[Array]:
    return in_dtype(result_type(*operands), *operands, as_arrays=True)


def is_plain(x: Any, other: Any) -> bool:
    """The usual case, which needs no promotion: floats of one dtype, or with a real number."""
    dtype, kind = getattr(x, "dtype", None), type(other)
    if type(dtype) is not DType or dtype.kind != "float" or dtype.itemsize == 1:
        return False
    if kind is int:
        return bool(other.bit_length() < 64)
    return kind is float or getattr(other, "dtype", None) is dtype


def binary(name: str, x1: Any, x2: Any, inexact: bool = False, out: Array = None) -> Array:
    """An elementwise op whose operands may be numbers."""
    if is_plain(x1, x2) or is_plain(x2, x1):
        return internal(name)(x1, x2, out=out)
    dtype = result_type(x1, x2)
    dtype = floating(dtype) if inexact else dtype
    # The kernel casts as it loads, which spares a pass, where it would come to the same dtype.
    if not (
        getattr(x1, "ndim", 0) and getattr(x2, "ndim", 0) and _agree(x1.dtype, x2.dtype, dtype)
    ):
        x1, x2 = in_dtype(dtype, x1, x2)
    return internal(name)(x1, x2, out=out)


@cache
def _agree(a: Any, b: Any, dtype: DType) -> bool:
    pair = as_dtype(a), as_dtype(b)
    return dtypes.uint64 not in pair and dtypes.promote_types(*pair) is dtype
