"""What `dim`, `keepdim` and `size` mean to a reduction."""

from math import prod

from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError, OutOfRangeError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value

Dims = int | Shape | None


def reduced_axes(input: Spec, dim: Dims, size: Shape | None = None) -> Shape:
    """None and an empty list both mean every axis. A `size` means those it broadcasts along."""
    if size is not None:
        extra = input.ndim - len(size)
        if extra < 0 or any(n != 1 and n != m for n, m in zip(size, input.shape[extra:])):
            raise ArgumentValueError(
                f"'size' is {size}, which does not broadcast to the input's shape {input.shape}"
            )
        return tuple(d for d in range(input.ndim) if d < extra or size[d - extra] == 1)
    if dim is None or dim == ():
        return tuple(range(input.ndim))
    axes = geometry.axes((dim,) if isinstance(dim, int) else dim, input.ndim)
    return axes if input.ndim else ()


def reduced_shape(input: Spec, dim: Dims, keepdim: bool, size: Shape | None = None) -> Shape:
    axes = reduced_axes(input, dim, size)
    if size is not None:
        return size
    return tuple(
        1 if d in axes else n for d, n in enumerate(input.shape) if keepdim or d not in axes
    )


def reduced_count(input: Spec, dim: Dims) -> int:
    return prod(input.shape[d] for d in reduced_axes(input, dim))


def check_not_empty(input: Spec, dim: Dims, size: Shape | None = None) -> None:
    if any(input.shape[d] == 0 for d in reduced_axes(input, dim, size)):
        raise OutOfRangeError(f"'input' has shape {input.shape}; an empty axis has no extreme")


def with_kept_axes(result: Value, input: Spec, dim: Dims, size: Shape | None = None) -> Value:
    """A result, or its gradient, in a shape that broadcasts against the input."""
    return result.reshape(*reduced_shape(input, dim, True, size))
