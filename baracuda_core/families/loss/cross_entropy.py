"""cross_entropy. The logits are read once forward and once backward.

With class weights w, smoothing s and C classes, a sample's loss is sum_c q_c * (lse - x_c), where
q_c = w_c * ((1 - s) * t_c + s / C) and t is the target distribution. So dx_c = mass * p_c - q_c,
with mass = sum_c q_c and p = softmax(x).
"""

from typing import Any

from baracuda_core import dtypes, geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.families.loss.reduction import reduction_of
from baracuda_core.families.map import Exact, Position, Table, elementwise
from baracuda_core.families.reduce import SUM, SUM_EXP, reduce
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

_WEIGHT = "(1 if w is None else w)"
_SOFT_SHARE = f"{_WEIGHT} * ((1 - s) * t + s / classes)"


def _class_axis(input: Spec) -> int:
    return int(input.ndim > 1)


def infer(
    input: Spec,
    target: Spec,
    weight: Spec | None,
    label_smoothing: float,
    arguments: dict[str, Any],
) -> tuple[Spec, Spec, Spec]:
    require(input.ndim >= 1, "'input' needs an axis of classes")
    require(0 <= label_smoothing <= 1, "'label_smoothing' must lie in [0, 1]")
    axis = _class_axis(input)
    samples, classes = geometry.replaced(input.shape, axis), input.shape[axis]
    if target.dtype.kind == "float":
        require(arguments["ignore_index"] < 0, "'ignore_index' needs class indices as 'target'")
    elif target.dtype not in (dtypes.int64, dtypes.int32, dtypes.uint8):
        raise ArgumentTypeError(f"'target' is {target.dtype}; pass int64 classes or probabilities")
    expected = input.shape if target.dtype.kind == "float" else samples
    if target.shape != expected:
        raise ArgumentValueError(f"'target' has shape {target.shape}, not {expected}")
    if weight and weight.shape != (classes,):
        raise ArgumentValueError(f"'weight' has shape {weight.shape}, not ({classes},)")
    loss = Spec(samples if reduction_of(arguments) == "none" else (), input.dtype)
    # Per sample: the peak, log(sum(exp(x - peak))) and the mass. Their sum would lose small losses.
    statistics = Spec((3, *geometry.replaced(input.shape, axis, 1)), input.dtype.wide)
    return loss, statistics, Spec((), input.dtype.wide)


def _operands(input: Ref, target: Ref, weight: Ref | None, smoothing: float) -> dict[str, Any]:
    axis, soft = _class_axis(input), target.dtype.kind == "float"
    return {
        "w": weight and weight.reshape(*weight.shape, *(1,) * (input.ndim - axis - 1)),
        "t": target if soft else Exact(target.unsqueeze(axis)),
        "s": smoothing,
        "classes": input.shape[axis],
        "smoothed": smoothing > 0,
    }


def plan(
    p: Builder,
    input: Ref,
    target: Ref,
    weight: Ref | None,
    label_smoothing: float,
    arguments: dict[str, Any],
    output: Ref,
    statistics: Ref | None,
    divisor: Ref | None,
) -> None:
    axis, wide, reduction = _class_axis(input), input.dtype.wide, reduction_of(arguments)
    shape = geometry.replaced(input.shape, axis, 1)
    statistics, divisor = statistics or p.empty((3, *shape), wide), divisor or p.empty((), wide)
    peak, log_total, mass = (statistics.select(0, i) for i in range(3))
    losses = output.unsqueeze(axis) if reduction == "none" else p.empty(shape, wide)
    values = _operands(input, target, weight, label_smoothing)
    logits: dict[str, Any] = {"x": input, "peak": peak, "log_total": log_total}
    every_axis = range(input.ndim)

    reduce(p, SUM_EXP, "x", [axis], [peak, log_total], finish="peak, log(total)", x=input)
    if target.dtype.kind == "float":
        term = f"{_SOFT_SHARE} * (log_total - (x - peak))"
        reduce(p, SUM, term, [axis], losses, compute=wide, **values, **logits)
        reduce(p, SUM, _SOFT_SHARE, [axis], mass, compute=wide, **values)
        elementwise(p, "n", divisor, wide, n=losses.size)
    else:
        spread = spread_mass = None
        if label_smoothing:
            spread, spread_mass = p.empty(shape, wide), p.empty((), wide)
            term = f"{_WEIGHT} * (log_total - (x - peak))"
            reduce(p, SUM, term, [axis], spread, compute=wide, w=values["w"], **logits)
            classes = Position((values["classes"],))
            reduce(p, SUM, _WEIGHT, [0], spread_mass, compute=wide, w=weight, each=classes)
        fault, counted = p.bad_index("target"), p.empty(shape, wide)
        logits["x"], values["w"] = (
            Table(input, axis, fault),
            weight and Table(weight, 0, fault, wide),
        )
        formula = """
kept = t != ignored
own = (1 if w is None else w[t]) if kept else 0
loss = own * (log_total - (x[t] - peak)) if kept else 0
even = s / classes
(
    ((1 - s) * loss + even * spread if kept else 0) if smoothed else loss,
    ((1 - s) * own + even * spread_mass if kept else 0) if smoothed else own,
    own,
)"""
        extra = {
            "ignored": Exact(arguments["ignore_index"]),
            "spread": spread,
            "spread_mass": spread_mass,
        }
        elementwise(p, formula, [losses, mass, counted], wide, **values, **logits, **extra)
        reduce(p, SUM, "x", every_axis, divisor, x=counted)
    if reduction == "sum":
        reduce(p, SUM, "x", every_axis, output, x=losses)
    elif reduction == "mean":
        total = p.empty((), wide)
        reduce(p, SUM, "x", every_axis, total, x=losses)
        elementwise(p, "total / n", output, total=total, n=divisor)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    statistics: Value,
    divisor: Value,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    reduction = reduction_of(arguments)
    if reduction == "mean":
        grad = ops.map("grad / n", divisor.dtype, grad=grad, n=divisor)
    elif reduction == "none":
        grad = grad.unsqueeze(_class_axis(arguments["input"]))
    names = "input", "target", "weight", "ignore_index", "label_smoothing"
    shared = [grad, statistics, *(arguments[name] for name in names)]
    return {name: ops.cross_entropy_backward(*shared, name) for name in needs & {"input", "target"}}


def infer_backward(arguments: dict[str, Any], of: str) -> Spec:
    like: Spec = arguments[of].like()
    return like


def plan_backward(
    p: Builder,
    grad: Ref,
    statistics: Ref,
    input: Ref,
    target: Ref,
    weight: Ref | None,
    ignore_index: int,
    label_smoothing: float,
    of: str,
    output: Ref,
) -> None:
    values = _operands(input, target, weight, label_smoothing)
    values.update(zip(("peak", "log_total", "mass"), (statistics.select(0, i) for i in range(3))))
    softmax = "exp_approx(x - peak - log_total)"
    if of == "target":
        formula = f"g * {_WEIGHT} * (1 - s) * (log_total - (x - peak))"
    elif target.dtype.kind == "float":
        formula = f"g * (mass * {softmax} - {_SOFT_SHARE})"
    else:
        values.update(c=Position(input.shape, _class_axis(input)), ignored=Exact(ignore_index))
        formula = f"""
hit = cast(c == t)
share = {_WEIGHT} * ((1 - s) * hit + s / classes if smoothed else hit)
g * (mass * {softmax} - share) if t != ignored else 0"""
    elementwise(p, formula, output, statistics.dtype, g=grad, x=input, **values)
