"""Changing shapes and joining arrays."""

from collections.abc import Sequence
from typing import Any

from baracuda_core import _native, ops
from baracuda_core.array_api import promotion
from baracuda_core.array_api.promotion import Array, dtype_of
from baracuda_core.array_api.views import viewed
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, OutOfRangeError

Axes = int | Sequence[int]


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Counted from the start."""
    given = axis if isinstance(axis, Sequence) else (axis,)
    if not all(-ndim <= one < ndim for one in given):
        raise OutOfRangeError(f"the axis {axis} is out of range for {ndim} axes")
    if len({*(found := tuple(one % ndim for one in given))}) < len(found):
        raise ArgumentValueError(f"the axes {axis} repeat one")
    return found


def flat(x: Array) -> Array:
    return viewed("reshape", x, (-1,))


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """Views of the arrays, all of one shape."""
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return (*(viewed("broadcast_to", x, shape) for x in arrays),)


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return geometry.broadcast_shapes(**{f"shapes[{i}]": (*s,) for i, s in enumerate(shapes)})


def broadcast_to(x: Array, /, shape: Sequence[int]) -> Array:
    """A view that repeats `x` along new axes, and along those of length 1."""
    return viewed("broadcast_to", x, promotion.as_shape(shape))


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """The arrays end to end along an axis, or flattened if that is None."""
    arrays = promotion.common(*arrays)
    return ops.cat([*map(flat, arrays)]) if axis is None else ops.cat(arrays, axis)


def expand_dims(x: Array, /, axis: Axes = 0) -> Array:
    """A view with axes of length 1 at these places of the result."""
    for place in sorted(axes_of(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1))):
        x = viewed("unsqueeze", x, place)
    return x


def flip(x: Array, /, *, axis: Axes | None = None) -> Array:
    """A copy in reverse order along the axes, by default all."""
    return ops.flip(x, axes_of(range(x.ndim) if axis is None else axis, x.ndim))


def moveaxis(x: Array, source: Axes, destination: Axes, /) -> Array:
    """A view with those axes at these places."""
    return viewed("movedim", x, source, destination)


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    """A view with the axes in this order."""
    return viewed("permute", x, axes)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Each element so many times in a row, along an axis or flattened."""
    counts = promotion.cast(repeats, dtypes.int64) if hasattr(repeats, "device") else repeats
    return ops.repeat_interleave(x, counts, axis)


def reshape(x: Array, /, shape: Axes, *, copy: bool | None = None) -> Array:
    """The same elements in another shape: a view where the strides allow it."""
    made = viewed("reshape", x, promotion.as_shape(shape))
    is_copy = isinstance(made, _native.Array) and 0 not in x.shape and made.data_ptr != x.data_ptr
    if is_copy and copy is False:
        raise ArgumentValueError("reshape: these strides need a copy, but copy=False")
    return ops.astype(made, dtype_of(x)) if copy and not is_copy else made


def roll(x: Array, /, shift: Axes, *, axis: Axes | None = None) -> Array:
    """The elements moved along the axes, or flattened. Those that leave one end enter the other."""
    if isinstance(axis, Sequence) and not isinstance(shift, Sequence):
        shift = [shift] * len(axis)
    return ops.astype(x, dtype_of(x)) if axis == () else ops.roll(x, shift, axis)


def squeeze(x: Array, /, axis: Axes) -> Array:
    """A view without these axes, which must have length 1."""
    axes = axes_of(axis, x.ndim)
    if any(x.shape[d] != 1 for d in axes):
        raise ArgumentValueError(f"squeeze: the axis {axis} of {x.shape} is not of length 1")
    return viewed("reshape", x, [size for d, size in enumerate(x.shape) if d not in axes])


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """The arrays side by side along a new axis."""
    return ops.stack(promotion.common(*arrays), axis)


def tile(x: Array, repetitions: Sequence[int], /) -> Array:
    """The whole array so many times along each of the last axes."""
    return ops.tile(x, repetitions)


def unstack(x: Array, /, *, axis: int = 0) -> Any:
    """A view of each slice along an axis."""
    return (*viewed("unbind", x, axis),) if x.shape[axis] else ()
