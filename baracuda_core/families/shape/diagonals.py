"""diag, diagflat, and the gradient of diagonal: all put a vector on a diagonal of zeros."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import require
from baracuda_core.geometry import Shape
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value


def diagflat(ops: Ops, input: Value, offset: int) -> Any:
    side = input.size + abs(offset)
    return ops.diagonal_backward(input.reshape(input.size), (side, side), offset, 0, 1)


def diag(ops: Ops, input: Value, diagonal: int) -> Any:
    require(input.ndim in (1, 2), "'input' must be a vector or a matrix")
    return diagflat(ops, input, diagonal) if input.ndim == 1 else ops.diagonal(input, diagonal)


def diagonal_gradient(
    ops: Ops, grad: Value, input_spec: Spec, offset: int, dim1: int, dim2: int
) -> Any:
    return ops.diagonal_backward(grad, input_spec.shape, offset, dim1, dim2)


def infer_backward(grad: Spec, size: Shape) -> Spec:
    return Spec(size, grad.dtype)


def plan_backward(p: Builder, grad: Ref, offset: int, dim1: int, dim2: int, output: Ref) -> None:
    p.copy(p.ops.diagonal(p.clear(output), offset, dim1, dim2), grad)


def backward_gradient(ops: Ops, grad: Value, offset: int, dim1: int, dim2: int) -> Any:
    return ops.diagonal(grad, offset, dim1, dim2)
