"""The backward passes of the norms, in plain ops, and the gradients of their statistics."""

from math import prod

from baracuda_core.base.value import Ops, Value
from baracuda_core.families.norm.channel_backward import STANDARDIZED, by_group, per_group


def channel_statistics(
    ops: Ops,
    needs: set[str],
    input: Value,
    mean: Value,
    rstd: Value,
    grad_rstd: Value,
    grad_mean: Value | None = None,
    training: bool = True,
    use_input_stats: bool = True,
) -> dict[str, Value | None]:
    found: dict[str, Value | None] = {}
    if "eps" in needs or "running_var" in needs:
        found["eps"] = ops.map("-0.5 * g * r * r * r", rstd.dtype, g=grad_rstd, r=rstd)
    if not (training and use_input_stats):
        return {**found, "running_mean": grad_mean, "running_var": found.get("eps")}
    x, axes = by_group(input, mean)
    named = {"m": mean, "r": rstd, "grad_m": grad_mean, "grad_r": grad_rstd}
    rows = {name: value and per_group(value) for name, value in named.items()}
    # d mean / dx = 1 / n, and d rstd / dx = -rstd^3 * (x - mean) / n
    formula = "((0 if grad_m is None else grad_m) - grad_r * r * r * r * (x - m)) / n"
    dx = ops.map(formula, x.dtype, x=x, n=prod(x.shape[d] for d in axes), **rows)
    return {**found, "input": dx.reshape(*input.shape)}


def channel_backward(
    ops: Ops,
    grad: Value,
    input: Value,
    weight: Value | None,
    mean: Value,
    rstd: Value,
    measured: bool,
) -> list[Value]:
    (x, axes), (dy, _) = by_group(input, mean), by_group(grad, mean)
    m, r, w = per_group(mean), per_group(rstd), weight and weight.reshape(*x.shape[1:3], 1)
    formula = f"{STANDARDIZED}; r * (g - mean(g) - h * mean(g * h) if measured else g), dy * h"
    dx, terms = ops.along(
        formula, axes, [rstd.dtype] * 2, dy=dy, x=x, m=m, r=r, w=w, measured=measured
    )
    sums = (ops.sum(t.to(rstd.dtype), (0, 3)).reshape(prod(x.shape[1:3])) for t in (terms, dy))
    return [dx.reshape(*input.shape).to(input.dtype), *sums]
