"""cummax and cummin. The trait `greatest` tells them apart."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.schedules.scan import scan
from baracuda_core.schedules.scanners import RECORD_HIGH, RECORD_LOW, RUN_SUM


def infer(input: Spec, dim: int) -> tuple[Spec, Spec]:
    geometry.axis(dim, input.ndim)
    return input.like(), input.like(dtypes.int64)


def plan(
    p: Builder, input: Ref, dim: int, reverse: bool, outputs: list[Ref], *, greatest: bool
) -> None:
    scanner = RECORD_HIGH if greatest else RECORD_LOW
    at = Position(input.shape or (1,), dim)
    scan(p, scanner, "x, at", dim, outputs, reverse=reverse, x=input, at=at)


def gradient(ops: Ops, grad: Value, indices: Value, dim: int, reverse: bool) -> Value:
    result: Value = ops.cummax_backward(grad, indices, dim, reverse)
    return result


def infer_backward(grad: Spec, indices: Spec) -> Spec:
    return indices.like(grad.dtype)


def plan_backward(
    p: Builder, grad: Ref, indices: Ref, dim: int, reverse: bool, output: Ref
) -> None:
    """A record stands for one run of positions, which starts at its own."""
    values = {"g": grad, "i": Exact(indices), "at": Position(grad.shape or (1,), dim)}
    finish = "total if key == at else 0"
    scan(p, RUN_SUM, "i, g", dim, output, finish, reverse=not reverse, **values)
