"""The backward pass of batch_norm, instance_norm and group_norm, in two passes over the data.

With h = (x - mean) * rstd, the first sums a = dy and b = dy * h in each channel. Over the samples
these sum to the gradients of the bias and the weight. The second pass is
dx = rstd * (w * dy - (A + h * B) / count), where A and B sum w * a and w * b over a group.
"""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.norm.channel import Channels
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

STANDARDIZED = "h = (x - m) * r; g = dy if w is None else dy * w"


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
    training: bool = True,
    use_input_stats: bool = True,
) -> dict[str, Value]:
    measured = training and use_input_stats
    dx, dw, db = ops.channel_norm_backward(grad, input, weight, mean, rstd, measured)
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


def infer(input: Spec) -> list[Spec]:
    return [input.like(), *(Spec(input.shape[:2][-1:], input.dtype.wide) for _ in range(2))]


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
    if channels.grouped:
        m, r = (p.copy(channels.empty(), ref) for ref in (m, r))
    data = {"dy": grad, "x": input, **channels.spread(m=m, r=r)}

    one_sample = channels.shape[0] == 1
    a, b = (channels.parameter(ref) if one_sample else channels.empty() for ref in (db, dw))
    reduce(p, SUM, "dy, dy * ((x - m) * r)", channels.axes, [a, b], compute=wide, **data)
    if not one_sample:
        reduce(p, SUM, "a, b", [0], [db, dw], a=a, b=b)

    sums: dict[str, Any] = {"a": a, "b": b, "w": w}
    if channels.grouped:
        a, b = channels.statistic(), channels.statistic()
        reduce(p, SUM, "k = 1 if w is None else w; k * a, k * b", [2], [a, b], compute=wide, **sums)
        sums.update(a=a, b=b)
    scale, level, slope = (channels.empty() for _ in range(3))
    formula = """
s = r if w is None else r * w
k = (r if grouped else s) / n
s, k * a, k * b * r"""
    sums.update(r=r, n=channels.count, grouped=channels.grouped)
    elementwise(p, formula, [scale, level, slope], wide, **sums)
    data.update(channels.spread(scale=scale, level=level, slope=slope), measured=measured)
    formula = "dy * scale - level - (x - m) * slope if measured else dy * scale"
    elementwise(p, formula, dx, wide, **data)
