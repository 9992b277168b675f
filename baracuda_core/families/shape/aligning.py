"""Ops that give a view of each of several tensors, with more axes."""

from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Value
from baracuda_core.families import checks
from baracuda_core.families.shape import views


def _require_one_device(tensors: list[Spec]) -> None:
    require(len({tensor.device for tensor in tensors}) == 1, "'tensors' must all be on one device")


def _of_each(tensors: list[Spec], made: list[Spec]) -> list[View]:
    _require_one_device(tensors)
    return [View(x.shape, x.dtype, x.strides, base=k) for k, x in enumerate(made)]


def broadcast_tensors(tensors: list[Spec]) -> list[View]:
    shape = geometry.broadcast_shapes(**{f"tensors[{k}]": t.shape for k, t in enumerate(tensors)})
    return _of_each(tensors, [views.broadcast_to(tensor, shape) for tensor in tensors])


def broadcast_gradient(grad: list[Value]) -> list[Value]:
    return grad


def raised(shape: Shape, rank: int) -> Shape:
    """To at least a rank. As in NumPy, the second axis comes in front and the third behind."""
    return (1,) * (min(rank, 2) - len(shape)) + shape + (1,) * (rank == 3 and len(shape) < 3)


def at_least(tensors: list[Spec], *, rank: int) -> View | list[View]:
    made = _of_each(tensors, [views.reshape(t, raised(t.shape, rank)) for t in tensors])
    return made if len(made) > 1 else made[0]


def reshaped_gradients(grad: Value | list[Any], tensors_spec: list[Spec]) -> list[Value | None]:
    grads = grad if isinstance(grad, list) else [grad]
    return [g and g.reshape(*tensor.shape) for g, tensor in zip(grads, tensors_spec)]


def _grid_axes(count: int, indexing: str | None) -> list[int]:
    """The axis of each tensor, and so also the tensor of each axis."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else [*range(count)]


def meshgrid(tensors: list[Spec], indexing: str | None) -> list[View]:
    checks.one_of((None, "ij", "xy"), indexing=indexing)
    _require_one_device(tensors)
    first = tensors[0]
    for tensor in tensors:
        require(tensor.ndim <= 1, "'tensors' must hold vectors or 0-d tensors")
        if tensor.dtype is not first.dtype:
            raise ArgumentTypeError(f"'tensors' holds {first.dtype} and {tensor.dtype}; use one")
    axes = _grid_axes(len(tensors), indexing)
    shape = [tensors[k].size for k in axes]
    return [
        View(shape, t.dtype, [sum(t.strides) if j == k else 0 for j in axes], base=k)
        for k, t in enumerate(tensors)
    ]


def meshgrid_gradient(
    grad: list[Value], tensors_spec: list[Spec], indexing: str | None
) -> list[Value]:
    axes = _grid_axes(len(grad), indexing)
    return [
        grid.sum_to(tuple(t.size if j == k else 1 for j in axes)).reshape(*t.shape)
        for k, (grid, t) in enumerate(zip(grad, tensors_spec))
    ]
