"""What `dim` and `keepdim` mean to a reduction."""

from baracuda_core import geometry
from baracuda_core.geometry import Shape
from baracuda_core.spec import Spec
from baracuda_core.value import Value

Dims = int | Shape | None


def reduced_axes(input: Spec, dim: Dims) -> Shape:
    """None and an empty list both mean every axis."""
    if dim is None or dim == ():
        return tuple(range(input.ndim))
    axes = geometry.axes((dim,) if isinstance(dim, int) else dim, input.ndim)
    return axes if input.ndim else ()


def reduced_shape(input: Spec, dim: Dims, keepdim: bool) -> Shape:
    axes = reduced_axes(input, dim)
    return tuple(
        1 if d in axes else n for d, n in enumerate(input.shape) if keepdim or d not in axes
    )


def with_kept_axes(result: Value, input: Spec, dim: Dims) -> Value:
    """A result, or its gradient, in a shape that broadcasts against the input."""
    return result.reshape(*reduced_shape(input, dim, True))
