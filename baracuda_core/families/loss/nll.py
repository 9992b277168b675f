"""nll_loss."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.loss import class_weights, classes
from baracuda_core.families.loss.classes import Targets
from baracuda_core.families.loss.reduction import loss_spec, reduction_of
from baracuda_core.ir.operands import Position, Table
from baracuda_core.schedules.formulas import elementwise


def infer(
    input: Spec, target: Spec, weight: Spec | None, arguments: dict[str, Any]
) -> tuple[Spec, Spec | None]:
    samples = classes.check_targets(input.shape, target, weight, soft=False)
    reduction = reduction_of(arguments)
    return loss_spec(reduction, samples, input.dtype), classes.divisor_spec(reduction, input.dtype)


def plan(
    p: Builder,
    input: Ref,
    target: Ref,
    weight: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    divisor: Ref | None,
) -> None:
    targets = Targets(input.shape, target, weight, arguments["ignore_index"])
    x = Table(input, targets.axis, p.bad_index("target"))
    targets.reduce(p, "-own * x[t] if kept else 0", reduction_of(arguments), output, divisor, x=x)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    input: Value,
    target: Value,
    weight: Value | None,
    ignore_index: int,
    divisor: Value | None,
) -> dict[str, Value]:
    grad = classes.sample_gradient(ops, grad, divisor, input.shape)
    found, like = {}, (input.shape, input.dtype)
    if "input" in needs:
        found["input"] = ops.nll_loss_backward(grad, target, weight, ignore_index, *like)
    if weight and "weight" in needs:
        each = ops.nll_loss(input, target, ignore_index=ignore_index, reduction="none")
        grad = grad.squeeze(classes.class_axis(grad.shape))
        terms = ops.map("g * each", input.dtype.wide, g=grad, each=each)
        slopes = class_weights.sums_by_class(ops, terms, target, weight, ignore_index)
        found["weight"] = class_weights.gradient(ops, slopes, weight, target, ignore_index, divisor)
    return found


def infer_backward(shape: Shape, dtype: DType) -> Spec:
    return Spec(shape, dtype)


def plan_backward(
    p: Builder, grad: Ref, target: Ref, weight: Ref | None, ignore_index: int, output: Ref
) -> None:
    targets = Targets(output.shape, target, weight, ignore_index)
    formula = """
slope = -g * (1 if w is None else w) if c == t else 0
0 if t == ignored else slope if 0 <= t < end else nan"""
    at = Position(output.shape, targets.axis)
    elementwise(p, formula, output, output.dtype.wide, g=grad, c=at, **targets.by_class())
