"""The backward pass of batch_norm, instance_norm and group_norm, in two passes over the data.

With h = (x - mean) * rstd, the first sums a = dy and b = dy * h in each channel. Over the samples
these sum to the gradients of the bias and the weight. The second pass is
dx = rstd * (w * dy - (A + h * B) / count), where A and B sum w * a and w * b over a group.
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.families.map import elementwise
from baracuda_core.families.norm.channel import Channels
from baracuda_core.families.paired_sums import paired_sums
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value


def gradient(
    ops: Ops,
    grad: Value,
    input: Value,
    weight: Value | None,
    mean: Value,
    rstd: Value,
    training: bool = True,
    use_input_stats: bool = True,
) -> dict[str, Value]:
    made = ops.channel_norm_backward(grad, input, weight, mean, rstd, training and use_input_stats)
    return dict(zip(("input", "weight", "bias"), made))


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
    paired_sums(p, "complex(dy, dy * ((x - m) * r))", channels.axes, [a, b], wide, **data)
    if not one_sample:
        paired_sums(p, "complex(a, b)", [0], [db, dw], wide, a=a, b=b)

    sums: dict[str, Any] = {"a": a, "b": b, "w": w}
    if channels.grouped:
        a, b = channels.statistic(), channels.statistic()
        paired_sums(
            p, "k = 1 if w is None else w; complex(k * a, k * b)", [2], [a, b], wide, **sums
        )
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
