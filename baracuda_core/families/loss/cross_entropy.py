"""cross_entropy. The logits are read once forward and once backward.

With class weights w, smoothing s and C classes, a sample's loss is sum_c q_c * (lse - x_c), where
q_c = w_c * ((1 - s) * t_c + s / C) and t is the target distribution. So dx_c = mass * p_c - q_c,
with mass = sum_c q_c and p = softmax(x).
"""

from math import prod
from typing import Any

from baracuda_core.backends.arguments import number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.loss import class_weights, classes
from baracuda_core.families.loss.classes import OWN_WEIGHT, Targets
from baracuda_core.families.loss.reduction import loss_spec, reduction_of
from baracuda_core.ir.operands import Position, Table
from baracuda_core.ir.reducers import SUM, SUM_EXP
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import as_rows, matrix, row_kernel, row_layout

# Per sample. The first two stay apart, because their sum would lose small losses.
STATISTICS = ("peak", "log_total", "mass")
_WEIGHT = "(1.0 if w is None else w)"
_SOFT_SHARE = f"{_WEIGHT} * ((1 - s) * t + s / classes)"
_SURPRISE = "(log_total - (x - peak))"
_WEIGHT_SLOPE = f"""
share = (1 - s) * (t if soft else cast(c == t)) + s / classes
g * share * {_SURPRISE} if soft or (t != ignored and share != 0) else 0"""
_ONE_BLOCK_BYTES = 64 << 10  # of a row


def check(shape: Shape, target: Spec, weight: Spec | None, ignored: int, smoothing: float) -> Shape:
    """For logits of `shape`. Returns that of the samples."""
    soft = target.dtype.kind == "float"
    require(0 <= smoothing <= 1, "'label_smoothing' must lie in [0, 1]")
    require(not soft or ignored < 0, "'ignore_index' needs class indices as 'target'")
    return classes.check_targets(shape, target, weight, soft)


def infer(
    input: Spec,
    target: Spec,
    weight: Spec | None,
    ignore_index: int,
    label_smoothing: float,
    arguments: dict[str, Any],
) -> tuple[Spec, Spec, Spec | None]:
    samples = check(input.shape, target, weight, ignore_index, label_smoothing)
    reduction, kept = reduction_of(arguments), classes.class_axis(input.shape)
    return (
        loss_spec(reduction, samples, input.dtype),
        Spec((len(STATISTICS), *geometry.replaced(input.shape, kept, 1)), input.dtype.wide),
        classes.divisor_spec(reduction, input.dtype),
    )


def _named(statistics: Ref) -> dict[str, Any]:
    return {name: statistics.select(0, i) for i, name in enumerate(STATISTICS)}


def fits_rows(p: Builder, x: Ref, targets: Targets) -> bool:
    """Whether the row kernel can serve, with no copy of the logits."""
    in_rows = x.is_contiguous and prod(x.shape[2:]) == 1 and x.size > 0
    return in_rows and not p.on_host and not p.fusing and not targets.soft


def losses_by_rows(
    p: Builder, x: Ref, targets: Targets, losses: Ref, statistics: Ref, grad: Ref | None = None
) -> None:
    """Given `grad`, for all samples or for each, it overwrites the logits with their gradient."""
    x, wide = as_rows(p, x, x.ndim - targets.axis), x.dtype.wide
    rows, target, smoothed = row_layout(p, x), p.dense(targets.target), targets.smoothing > 0
    types = rows.ctype, x.dtype, target.dtype, smoothed, grad is not None
    weight = targets.weight and p.dense(targets.weight, wide)
    options = targets.ignored, number(targets.smoothing, wide), p.raising(p.bad_index("target"))
    grad = grad and grad.to(wide).reshape(grad.size).broadcast_to(x.shape[:1])
    rows.launch(
        p,
        row_kernel("loss/cross_entropy.cu", "cross_entropy", *types),
        x.shape[0],
        *x.shape,
        *(matrix(x), struct(target, weight, *options), losses, statistics, matrix(grad)),
    )


def losses_in_passes(p: Builder, x: Ref, targets: Targets, losses: Ref, statistics: Ref) -> None:
    wide, axes, found = x.dtype.wide, [targets.axis], _named(statistics)
    peak, log_total, mass = found.values()
    reduce(p, SUM_EXP, "x", axes, [peak, log_total], finish="peak, log(total)", x=x)
    values = {"x": x, "peak": peak, "log_total": log_total, **targets.by_class()}
    if targets.soft:
        term = f"q = {_SOFT_SHARE}; q * {_SURPRISE}, q"
        reduce(p, SUM, term, axes, [losses, mass], compute=wide, **values)
        return
    if targets.smoothing:
        spread = [p.empty_like(mass), p.empty_like(mass)]
        reduce(p, SUM, f"{_WEIGHT} * {_SURPRISE}, {_WEIGHT}", axes, spread, compute=wide, **values)
        values.update(spread=spread[0], spread_mass=spread[1])
    formula = f"""{OWN_WEIGHT}
loss = own * (log_total - (x[t] - peak)) if kept else 0
even = s / classes
(
    ((1 - s) * loss + even * spread if kept else 0) if smoothed else loss,
    ((1 - s) * own + even * spread_mass if kept else 0) if smoothed else own,
)"""
    values.update(targets.by_sample(p, wide), x=Table(x, targets.axis, p.bad_index("target")))
    elementwise(p, formula, [losses, mass], wide, **values)


def plan(
    p: Builder,
    input: Ref,
    target: Ref,
    weight: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    statistics: Ref | None,
    divisor: Ref | None,
) -> None:
    options = arguments["ignore_index"], arguments["label_smoothing"]
    targets, wide = Targets(input.shape, target, weight, *options), input.dtype.wide
    losses = p.empty(targets.samples, wide)
    statistics = statistics or p.empty((len(STATISTICS), *targets.samples), wide)
    # With no second look at a long row, streaming it beats waiting at a cluster's barrier.
    short = input.shape[targets.axis] * input.dtype.itemsize <= _ONE_BLOCK_BYTES
    by_rows = fits_rows(p, input, targets) and (short or targets.smoothing)
    (losses_by_rows if by_rows else losses_in_passes)(p, input, targets, losses, statistics)
    targets.reduce(p, "loss", reduction_of(arguments), output, divisor, loss=losses)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    statistics: Value,
    divisor: Value | None,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    grad = classes.sample_gradient(ops, grad, divisor, arguments["input"].shape)
    names = "input", "target", "weight", "ignore_index", "label_smoothing"
    shared = [grad, statistics, *(arguments[name] for name in names)]
    found = {name: ops.cross_entropy_backward(*shared, name) for name in sorted(needs)}
    if "weight" in needs:
        target, weight, ignored = (arguments[name] for name in names[1:4])
        found["weight"] = class_weights.gradient(
            ops, found["weight"], weight, target, ignored, divisor
        )
    return found


def infer_backward(arguments: dict[str, Any], of: str) -> Spec:
    if of == "weight":
        return Spec(arguments[of].shape, arguments["input"].dtype.wide)
    like: Spec = arguments[of].like()
    return like


def write_gradient(
    p: Builder, of: str, output: Ref, grad: Ref, x: Ref, targets: Targets, statistics: Ref
) -> None:
    """The weight's is that with a mean's divisor held fixed."""
    values = {"g": grad, "x": x, **targets.by_class(), **_named(statistics)}
    softmax = "exp_approx(x - peak - log_total)"
    if not targets.soft:
        values["c"] = Position(x.shape, targets.axis)
    if of == "weight":
        others = [d for d in range(x.ndim) if d != targets.axis]
        reduce(p, SUM, _WEIGHT_SLOPE, others, output, compute=statistics.dtype, **values)
        return
    if of == "target":
        formula = f"g * {_WEIGHT} * (1 - s) * {_SURPRISE}"
    elif targets.soft:
        formula = f"g * (mass * {softmax} - {_SOFT_SHARE})"
    else:
        formula = f"""
hit = cast(c == t)
share = {_WEIGHT} * ((1 - s) * hit + s / classes if smoothed else hit)
g * (mass * {softmax} - share) if t != ignored else 0"""
    elementwise(p, formula, output, statistics.dtype, **values)


def plan_backward(
    p: Builder, grad: Ref, statistics: Ref, input: Ref, arguments: dict[str, Any], output: Ref
) -> None:
    names = "target", "weight", "ignore_index", "label_smoothing"
    targets = Targets(input.shape, *(arguments[name] for name in names))
    write_gradient(p, arguments["of"], output, grad, input, targets, statistics)
