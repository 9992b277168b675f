"""cat and stack."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.families.shape.copy_many import copy_many
from baracuda_core.families.shape.pieces import MOST_PIECES, join


def _joins(tensor: Spec) -> bool:
    """As in PyTorch, a tensor of shape (0,) goes with any other, and adds nothing."""
    return tensor.ndim != 1 or tensor.shape[0] != 0


def _common_order(parts: list[Spec]) -> Sequence[int]:
    """Channels-last if every part is, and some part is not row-major as well."""
    rank = parts[0].ndim
    if rank in (4, 5) and not all(part.is_contiguous for part in parts):
        order = [0, *range(2, rank), 1]
        if all(_descends(part, order) for part in parts):
            return order
    return range(rank)


def _descends(part: Spec, order: Sequence[int]) -> bool:
    strides = [part.strides[d] for d in order if part.shape[d] != 1]
    return all(outer > inner for outer, inner in zip(strides, [*strides[1:], 0]))


def infer_cat(tensors: list[Spec], dim: int) -> Spec:
    require(all(tensor.ndim for tensor in tensors), "'tensors' holds a 0-d tensor; use stack")
    parts, dtype = [t for t in tensors if _joins(t)], dtypes.result_type(tensors)
    if not parts:
        return Spec((0,), dtype)
    first, axis = parts[0], geometry.axis(dim, parts[0].ndim)
    rest = geometry.replaced(first.shape, axis)
    for part in parts:
        if part.ndim != first.ndim or geometry.replaced(part.shape, axis) != rest:
            raise ArgumentValueError(
                f"'tensors' holds shapes {first.shape} and {part.shape}, which may differ "
                f"only along axis {axis}"
            )
    shape = geometry.replaced(first.shape, axis, sum(part.shape[axis] for part in parts))
    return Spec(shape, dtype, geometry.strides_in_order(shape, _common_order(parts)))


def _pieces(whole: Value, tensors: Sequence[Spec], dim: int) -> list[Any]:
    start, pieces = 0, []
    for tensor in tensors:
        pieces.append(whole.narrow(dim, start, tensor.shape[dim]) if _joins(tensor) else None)
        start += tensor.shape[dim] if _joins(tensor) else 0
    return pieces


def plan_cat(p: Builder, tensors: list[Ref], dim: int, output: Ref) -> None:
    pairs = [pair for pair in zip(_pieces(output, tensors, dim), tensors) if pair[0]]
    if p.fusing and len(tensors) <= MOST_PIECES and len({x.shape for x in tensors}) == 1:
        join(p, output, dim % output.ndim, dict(enumerate(tensors)))
    else:
        copy_many(p, pairs)


def cat_gradient(grad: Value, tensors_spec: list[Spec], dim: int) -> list[Value | None]:
    return _pieces(grad, tensors_spec, dim)


def infer_stack(tensors: list[Spec], dim: int) -> Spec:
    shape = tensors[0].shape
    for tensor in tensors:
        if tensor.ndim != len(shape) or tensor.shape != shape:
            raise ArgumentValueError(
                f"'tensors' holds shapes {shape} and {tensor.shape}, which must be equal"
            )
    axis = geometry.axis(dim, len(shape) + 1)
    return Spec((*shape[:axis], len(tensors), *shape[axis:]), dtypes.result_type(tensors))


def plan_stack(p: Builder, tensors: list[Ref], dim: int, output: Ref) -> None:
    if p.fusing:
        return plan_cat(p, [tensor.unsqueeze(dim) for tensor in tensors], dim, output)
    copy_many(p, [(output.select(dim, i), tensor) for i, tensor in enumerate(tensors)])


def stack_gradient(grad: Value, dim: int, tensors_spec: list[Spec]) -> list[Value]:
    return [grad.narrow(dim, i, 1).squeeze(dim) for i in range(len(tensors_spec))]
