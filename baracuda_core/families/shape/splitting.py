"""Ops that give several views: split, chunk and meshgrid."""

from itertools import accumulate
from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.shape.views import narrow


def _length(tensor: Spec, dim: int) -> int:
    require(tensor.ndim, "the tensor is 0-d, and has no axis to split")
    return tensor.shape[geometry.axis(dim, tensor.ndim)]


def split(tensor: Spec, split_size_or_sections: int | Shape, dim: int) -> list[View]:
    length, sizes = _length(tensor, dim), split_size_or_sections
    if not isinstance(sizes, tuple):
        if sizes < 0 or (sizes == 0 and length != 0):
            raise ArgumentValueError(f"'split_size_or_sections' is {sizes}; it must be positive")
        full = ceil_div(length, sizes) - 1 if length != 0 else 0
        sizes = (*(sizes for _ in range(full)), length - full * sizes)
    if sum(sizes) != length or any(size < 0 for size in sizes):
        raise ArgumentValueError(
            f"'split_size_or_sections' is {sizes}, which does not divide up an axis of {length}"
        )
    return [narrow(tensor, dim, *piece) for piece in zip(accumulate(sizes, initial=0), sizes)]


def chunk(input: Spec, chunks: int, dim: int) -> list[View]:
    require(chunks > 0, "'chunks' must be positive")
    length = _length(input, dim)
    return split(input, ceil_div(length, chunks) if length != 0 else (0,) * chunks, dim)


def split_gradient(ops: Ops, grad: list[Value], dim: int) -> Any:
    return ops.cat(grad, dim)


def _grid_axes(count: int, indexing: str | None) -> list[int]:
    """The axis of each tensor, and so also the tensor of each axis."""
    return [1, 0, *range(2, count)] if indexing == "xy" and count > 1 else [*range(count)]


def meshgrid(tensors: list[Spec], indexing: str | None) -> list[View]:
    checks.one_of((None, "ij", "xy"), indexing=indexing)
    first = tensors[0]
    for tensor in tensors:
        require(tensor.ndim <= 1, "'tensors' must hold vectors or 0-d tensors")
        require(tensor.device == first.device, "'tensors' must all be on one device")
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
