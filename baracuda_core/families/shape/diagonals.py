"""Ops that put vectors on diagonals, and the gradients of those that read them."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.shape import views


def infer_diagflat(input: Spec, offset: int) -> Spec:
    return Spec((input.size + abs(offset),) * 2, input.dtype)


def plan_diagflat(p: Builder, input: Ref, offset: int, output: Ref) -> None:
    plan_backward(p, input.reshape(input.size), offset, 0, 1, output)


def diagflat_gradient(ops: Ops, grad: Value, input_spec: Spec, offset: int) -> Any:
    return ops.diagonal(grad, offset).reshape(*input_spec.shape)


def infer_diag(input: Spec, diagonal: int) -> Spec:
    require(input.ndim in (1, 2), "'input' must be a vector or a matrix")
    if input.ndim == 1:
        return infer_diagflat(input, diagonal)
    return Spec(views.diagonal(input, diagonal, 0, 1).shape, input.dtype)


def plan_diag(p: Builder, input: Ref, diagonal: int, output: Ref) -> None:
    if input.ndim == 1:
        plan_diagflat(p, input, diagonal, output)
    else:
        p.copy(output, p.ops.diagonal(input, diagonal))


def diag_gradient(ops: Ops, grad: Value, input_spec: Spec, diagonal: int) -> Any:
    if input_spec.ndim == 1:
        return ops.diagonal(grad, diagonal)
    return diagonal_gradient(ops, grad, input_spec, diagonal, 0, 1)


def diagonal_gradient(
    ops: Ops, grad: Value, input_spec: Spec, offset: int, dim1: int, dim2: int
) -> Any:
    return ops.diagonal_backward(grad, input_spec.shape, offset, dim1, dim2)


def linalg_gradient(ops: Ops, grad: Value, A_spec: Spec, offset: int, dim1: int, dim2: int) -> Any:
    return diagonal_gradient(ops, grad, A_spec, offset, dim1, dim2)


def infer_embed(input: Spec, offset: int, dim1: int, dim2: int) -> Spec:
    checks.min_rank(1, input=input)
    rank, others = input.ndim + 1, iter(input.shape)
    pair = geometry.axis(dim1, rank, "dim1"), geometry.axis(dim2, rank, "dim2")
    require(pair[0] != pair[1], "'dim1' and 'dim2' must name two different axes")
    side = input.shape[-1] + abs(offset)
    return Spec([side if d in pair else next(others) for d in range(rank)], input.dtype)


def plan_embed(p: Builder, input: Ref, offset: int, dim1: int, dim2: int, output: Ref) -> None:
    plan_backward(p, input, offset, dim1, dim2, output)


def infer_scatter(input: Spec, src: Spec, offset: int, dim1: int, dim2: int) -> Spec:
    checks.shape(views.diagonal(input, offset, dim1, dim2).shape, src=src)
    return input.like()


def plan_scatter(
    p: Builder, input: Ref, src: Ref, offset: int, dim1: int, dim2: int, output: Ref
) -> None:
    if not output.coincides(input):
        p.copy(output, input)
    p.copy(p.ops.diagonal(output, offset, dim1, dim2), src)


def infer_backward(grad: Spec, size: Shape) -> Spec:
    return Spec(size, grad.dtype)


def plan_backward(p: Builder, grad: Ref, offset: int, dim1: int, dim2: int, output: Ref) -> None:
    p.copy(p.ops.diagonal(p.clear(output), offset, dim1, dim2), grad)


def backward_gradient(ops: Ops, grad: Value, offset: int, dim1: int, dim2: int) -> Any:
    return ops.diagonal(grad, offset, dim1, dim2)
