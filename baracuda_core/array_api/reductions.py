"""Reductions, running totals and differences."""

from collections.abc import Callable
from typing import Any

from baracuda_core import ops
from baracuda_core.array_api import promotion
from baracuda_core.array_api.manipulation import Axes
from baracuda_core.array_api.promotion import NUMBERS, Array, as_floating, dtype_of
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType, as_dtype
from baracuda_core.base.errors import ArgumentValueError

_TOTALS = {"bool": dtypes.int64, "int": dtypes.int64, "uint": dtypes.uint64}


def reduced(op: Callable[..., Array], x: Array, axis: Any, keepdims: bool, **options: Any) -> Array:
    """No axes reduce nothing here, where to the ops they mean all."""
    if isinstance(axis, tuple | list) and not axis:
        x, axis, keepdims = ops.unsqueeze(x, -1), -1, False
    return op(x, dim=axis, keepdim=keepdims, **options)


def total_dtype(x: Array, dtype: Any) -> DType:
    return _TOTALS.get(dtype_of(x).kind, dtype_of(x)) if dtype is None else as_dtype(dtype)


def sum(
    x: Array, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    """The sum. Integers are added in 64 bits."""
    return reduced(ops.sum, x, axis, keepdims, dtype=total_dtype(x, dtype))


def prod(
    x: Array, /, *, axis: Axes | None = None, dtype: Any = None, keepdims: bool = False
) -> Array:
    """The product. Integers are multiplied in 64 bits."""
    return reduced(ops.prod, x, axis, keepdims, dtype=total_dtype(x, dtype))


def max(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The greatest element, or NaN if there is one."""
    return reduced(ops.amax, x, axis, keepdims)


def min(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The least element, or NaN if there is one."""
    return reduced(ops.amin, x, axis, keepdims)


def mean(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """The mean."""
    return reduced(ops.mean, as_floating(x), axis, keepdims)


def var(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The sum of squared deviations, over their count less `correction`."""
    return reduced(ops.var, as_floating(x), axis, keepdims, correction=correction)


def std(
    x: Array, /, *, axis: Axes | None = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of `var`."""
    return reduced(ops.std, as_floating(x), axis, keepdims, correction=correction)


def all(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return promotion.cast(reduced(ops.all, x, axis, keepdims), dtypes.bool_)


def any(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return promotion.cast(reduced(ops.any, x, axis, keepdims), dtypes.bool_)


def count_nonzero(x: Array, /, *, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return sum(promotion.cast(x, dtypes.bool_), axis=axis, keepdims=keepdims)


def _ordered(x: Array) -> Array:
    return ops.astype(x, dtypes.uint8) if dtype_of(x) is dtypes.bool_ else x


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first position of the greatest element, along an axis or flattened."""
    return ops.argmax(_ordered(x), axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The first position of the least element, along an axis or flattened."""
    return ops.argmin(_ordered(x), axis, keepdims)


def _running(op: Callable[..., Array], x: Array, axis: int | None, dtype: Any, first: Any) -> Array:
    if axis is None and x.ndim != 1:
        raise ArgumentValueError(f"{op.__name__}: an array of {x.ndim} axes needs an 'axis'")
    totals = op(x, axis or 0, dtype=total_dtype(x, dtype))
    if first is None:
        return totals
    return ops.pad(totals, (0, 0) * (x.ndim - 1 - (axis or 0) % x.ndim) + (1, 0), value=first)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sums along an axis, after a zero if `include_initial`."""
    return _running(ops.cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running products along an axis, after a one if `include_initial`."""
    return _running(ops.cumprod, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Array, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Array:
    """The differences of neighbours, taken `n` times, after `prepend` and `append` are joined."""

    def end(given: Any) -> Any:
        if given is None or not (isinstance(given, NUMBERS) or given.ndim == 0):
            return given
        shape = geometry.replaced(x.shape, axis % x.ndim, 1)
        return ops.broadcast_to(promotion.common(x, given)[1], shape)

    return ops.diff(x, n, axis, end(prepend), end(append))
