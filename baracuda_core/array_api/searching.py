"""Selecting, sorting and searching, and sets."""

import math
from typing import Any, NamedTuple

from baracuda_core import ops
from baracuda_core.array_api import promotion
from baracuda_core.array_api.manipulation import axes_of, flat
from baracuda_core.array_api.promotion import Array, cast
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def where(condition: Array, x1: Any, x2: Any, /) -> Array:
    """`x1` where the condition holds, and `x2` elsewhere."""
    dtype = promotion.result_type(x1, x2)
    if isinstance(x1, promotion.NUMBERS):  # the op would take two numbers as float32
        x1 = promotion.filled((), x1, dtype, condition.device)
    return ops.where(cast(condition, dtypes.bool_), *promotion.in_dtype(dtype, x1, x2))


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """For each axis, the coordinates of the elements that are not zero. It waits for the device."""
    if not x.ndim:
        raise ArgumentValueError("nonzero: a 0-d array has no coordinates")
    return (*ops.nonzero(x, as_tuple=True),)


def _from_start(indices: Array, size: int) -> Array:
    if promotion.dtype_of(indices) is dtypes.bool_:
        raise ArgumentTypeError("'indices' must be integers; for a mask, write x[mask]")
    return promotion.internal("row_numbers")([indices], (size,), 0)


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices at `indices` along an axis, or flattened. A negative one counts from the end."""
    x = flat(x) if axis is None else x
    (d,) = axes_of(axis or 0, x.ndim)
    taken = ops.index_select(x, d, flat(_from_start(indices, x.shape[d])))
    return ops.reshape(taken, (*x.shape[:d], *indices.shape, *x.shape[d + 1 :]))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """For each line along an axis, the elements at its own `indices`."""
    (d,) = axes_of(axis, x.ndim)
    return ops.take_along_dim(x, _from_start(indices, x.shape[d]), d)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The elements in order along an axis. NaN is the greatest."""
    return ops.sort(x, axis, descending, stable=stable)[0]


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The positions that put the elements in order along an axis."""
    return ops.argsort(x, axis, descending, stable=stable)


def searchsorted(x1: Array, x2: Any, /, *, side: str = "left", sorter: Array = None) -> Array:
    """Where each of `x2` would go in the sorted vector `x1`."""
    order = None if sorter is None else cast(sorter, dtypes.int64)
    return ops.searchsorted(*promotion.common(x1, x2), side=side, sorter=order)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` is among those of `x2`."""
    return ops.isin(*promotion.common(x1, x2), invert=invert)


def unique_values(x: Array, /) -> Array:
    """The distinct elements in order; each NaN is distinct. It waits for the device."""
    return ops.unique(x)


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    return UniqueCountsResult(*ops.unique(x, return_counts=True))


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """`unique_values`, and each element's position among them."""
    return UniqueInverseResult(*ops.unique(x, return_inverse=True))


def unique_all(x: Array, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs, each element's position among them, and counts."""
    values, inverse, counts = ops.unique(x, return_inverse=True, return_counts=True)
    positions = ops.arange(math.prod(x.shape), device=x.device)
    first = ops.scatter_reduce(counts, 0, flat(inverse), positions, "amin", include_self=False)
    return UniqueAllResult(values, first, inverse, counts)
