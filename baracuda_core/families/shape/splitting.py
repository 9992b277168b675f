"""Ops that cut a tensor into views along one axis."""

from functools import reduce
from itertools import accumulate, pairwise
from operator import add
from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.shape.slicing import narrow, narrow_gradient, select, sliced, span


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


def unbind(input: Spec, dim: int) -> list[View]:
    return [select(input, dim, i) for i in range(_length(input, dim))]


def unbind_gradient(ops: Ops, grad: list[Value], dim: int) -> Any:
    return ops.stack(grad, dim)


def read_cuts(indices_or_sections: Value) -> Any:
    checks.kind("int", "uint", indices_or_sections=indices_or_sections)
    checks.rank(0, 1, indices_or_sections=indices_or_sections)
    return indices_or_sections.data.tolist() if indices_or_sections.ndim else indices_or_sections


def tensor_split(input: Spec, indices_or_sections: int | Shape, dim: int) -> list[View]:
    length, cuts = _length(input, dim), indices_or_sections
    if not isinstance(cuts, tuple):
        checks.positive(indices_or_sections=cuts)
        size, longer = length // cuts, length % cuts
        cuts = tuple(i * size + min(i, longer) for i in range(1, cuts))
    return [sliced(input, dim, *bounds, 1) for bounds in pairwise((None, *cuts, None))]


def _fixed_axis(input: Spec, axis: int) -> int:
    """hsplit cuts a vector along its only axis."""
    return min(axis, input.ndim - 1)


def fixed_split(
    input: Spec, indices_or_sections: int | Shape, *, axis: int, least_rank: int
) -> list[View]:
    checks.min_rank(least_rank, input=input)
    dim = _fixed_axis(input, axis)
    if not isinstance(indices_or_sections, tuple):
        what = f"positions of axis {dim}"
        checks.divides(input.shape[dim], what, indices_or_sections=indices_or_sections)
    return tensor_split(input, indices_or_sections, dim)


def tensor_split_gradient(
    ops: Ops,
    grad: list[Value],
    input_spec: Spec,
    indices_or_sections: int | Shape,
    dim: int | None = None,
    *,
    axis: int = 0,
) -> Any:
    """Pieces overlap where the indices do not ascend."""
    dim = _fixed_axis(input_spec, axis) if dim is None else dim
    length, cuts = input_spec.shape[dim], indices_or_sections
    if not isinstance(cuts, tuple) or sum(piece.shape[dim] for piece in grad) == length:
        return ops.cat(grad, dim)
    starts = (span(length, cut, None)[0] for cut in (0, *cuts))
    wide = (piece.to(piece.dtype.wide) for piece in grad)
    return reduce(add, (narrow_gradient(ops, g, input_spec, dim, s) for g, s in zip(wide, starts)))
