"""The backward pass of batch_norm, instance_norm and group_norm, in two passes over the data.

With h = (x - mean) * rstd, the first sums a = dy and b = dy * h in each channel. Over the samples
these sum to the gradients of the bias and the weight. The second pass is
dx = rstd * (w * dy - (A + h * B) / count), where A and B sum w * a and w * b over a group.
"""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.norm.channel import Channels
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import along, elementwise, reduce

STANDARDIZED = "h = (x - m) * r; g = dy if w is None else dy * w"
_FACTORS = """
k = 1 if w is None else w
A = sum(k * a) if grouped else k * a; B = sum(k * b) if grouped else k * b
r * k, r / n * A, r / n * B * r, a, b"""


def per_group(statistic: Value) -> Value:
    return statistic.reshape(*statistic.shape, 1, 1)


def by_group(x: Value, statistic: Value) -> tuple[Value, tuple[int, ...]]:
    """As (samples, groups, channels of a group, positions), and the axes of a statistic."""
    (samples, groups), (n, channels) = statistic.shape, (1, *x.shape[:2])[-2:]
    grouped = x.reshape(n, groups, channels // max(groups, 1), prod(x.shape[2:]))
    return grouped, (2, 3) if samples == n else (0, 2, 3)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    input: Value,
    weight: Value | None,
    mean: Value,
    rstd: Value,
    bias_spec: Spec | None,
    training: bool = True,
    use_input_stats: bool = True,
) -> dict[str, Value]:
    measured = training and use_input_stats
    stored = {x.dtype for x in (weight, bias_spec) if x}
    dtype = stored.pop() if measured and len(stored) == 1 else rstd.dtype
    dx, dw, db = ops.channel_norm_backward(grad, input, weight, mean, rstd, measured, dtype)
    found = {"input": dx, "weight": dw, "bias": db}
    if "eps" in needs:
        (x, _), (dy, _) = by_group(input, mean), by_group(grad, mean)
        values = {
            "m": per_group(mean),
            "r": per_group(rstd),
            "w": weight and weight.reshape(*x.shape[1:3], 1),
        }
        found["eps"] = ops.map(
            f"{STANDARDIZED}; -0.5 * r * r * h * g", rstd.dtype, dy=dy, x=x, **values
        )
    if not measured and ("running_mean" in needs or "running_var" in needs):
        formula = "s = r if w is None else r * w; -s * db, -0.5 * s * r * dw"
        made = ops.map(formula, [rstd.dtype] * 2, r=rstd, w=weight, dw=dw, db=db)
        found["running_mean"], found["running_var"] = made
    return found


def infer(input: Spec, dtype: DType) -> list[Spec]:
    return [input.like(), *(Spec(input.shape[:2][-1:], dtype) for _ in range(2))]


def plan(
    p: Builder,
    grad: Ref,
    input: Ref,
    weight: Ref | None,
    mean: Ref,
    rstd: Ref,
    measured: bool,
    outputs: list[Ref],
) -> None:
    dx, dw, db = outputs
    if not input.size:
        p.clear(dw)
        p.clear(db)
        return
    channels, wide = Channels(p, input, *mean.shape), mean.dtype
    m, r, w = channels.statistic(mean), channels.statistic(rstd), channels.parameter(weight)
    each = [channels.empty(), channels.empty()] if channels.grouped else [m, r]
    if channels.grouped:
        elementwise(p, "m, r", each, m=m, r=r)
    data = {"dy": grad, "x": input, **channels.spread(m=each[0], r=each[1])}
    scale, level, slope = (channels.empty() for _ in range(3))
    results = [scale, level, slope, channels.parameter(db), channels.parameter(dw)]
    terms, axes = "dy, dy * ((x - m) * r)", channels.axes
    options: dict[str, Any] = {"n": channels.count, "grouped": channels.grouped}
    if channels.shape[0] == 1 and not channels.grouped:
        finish, own = f"a, b = total{_FACTORS}", channels.spread(w=w)
        reduce(p, SUM, terms, axes, results, finish, wide, **data, **own, **options)
    else:
        a, b = channels.empty(), channels.empty()
        reduce(p, SUM, terms, axes, [a, b], compute=wide, **data)
        along(p, _FACTORS, [2], results, wide, a=a, b=b, w=w, r=r, **options)
    data.update(channels.spread(scale=scale, level=level, slope=slope), measured=measured)
    formula = "dy * scale - level - (x - m) * slope if measured else dy * scale"
    elementwise(p, formula, dx, wide, **data)
