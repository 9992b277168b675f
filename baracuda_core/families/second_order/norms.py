"""The backward passes of the norms, in plain ops, and the gradients of their statistics."""

from math import prod
from typing import Any

from baracuda_core.base.dtypes import DType
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.norm.channel_backward import by_group
from baracuda_core.families.norm.layer import per_row
from baracuda_core.families.norm.layer_backward import STANDARDIZED
from baracuda_core.families.reduce import norms
from baracuda_core.families.reduce.axes import Dims


def _through_statistics(ops: Ops, x: Value, count: int, **statistics: Value | None) -> Any:
    """d mean / dx = 1 / n, and d rstd / dx = -rstd^3 * (x - mean) / n."""
    formula = """
slope = r * r * r * (x if m is None else x - m)
((0 if grad_m is None else grad_m) - grad_r * conj(slope)) / n"""
    return ops.map(formula, x.dtype, x=x, n=count, **statistics)


def _through_variance(ops: Ops, rstd: Value, grad_rstd: Value) -> Any:
    """For eps too, which is added to it."""
    return ops.map("-0.5 * g * conj(r * r * r)", rstd.dtype, g=grad_rstd, r=rstd)


def _standardized_backward(
    ops: Ops, axes: tuple[int, ...], measured: bool, **values: Any
) -> tuple[Value, Value]:
    """dx, and the terms of the weight's gradient."""
    wide = values["r"].dtype
    h, g = ops.map(f"{STANDARDIZED}; h, g", [wide] * 2, **values)
    if measured:
        level = values["m"] and ops.mean(g, axes, True)
        formula = "(g if level is None else g - level) - h * along"
        g = ops.map(formula, wide, g=g, h=h, level=level, along=ops.mean(g * h, axes, True))
    return g * values["r"].conj(), h * values["dy"]


def _per_row(statistic: Value | None, x: Value) -> Any:
    return statistic and per_row(statistic, x)


def layer_statistics(
    ops: Ops,
    needs: set[str],
    rstd: Value,
    grad_rstd: Value,
    input: Value | None = None,
    sum: Value | None = None,
    mean: Value | None = None,
    grad_mean: Value | None = None,
) -> dict[str, Value]:
    x = input or sum
    assert x
    named = {"m": mean, "r": rstd, "grad_m": grad_mean, "grad_r": grad_rstd}
    rows = {name: _per_row(value, x) for name, value in named.items()}
    dx = _through_statistics(ops, x, prod(x.shape[rstd.ndim :]), **rows)
    found = dict.fromkeys(("input", "x", "residual"), dx)
    if "eps" in needs:
        found["eps"] = _through_variance(ops, rstd, grad_rstd)
    return found


def layer_backward(
    ops: Ops,
    grad: Value,
    grad_sum: Value | None,
    input: Value,
    weight: Value | None,
    mean: Value | None,
    rstd: Value,
    weight_dtype: DType | None,
    bias_dtype: DType | None,
) -> list[Value | None]:
    axes, covered = tuple(range(rstd.ndim, input.ndim)), input.shape[rstd.ndim :]
    m, r = _per_row(mean, input), _per_row(rstd, input)
    dx, terms = _standardized_backward(ops, axes, True, dy=grad, x=input, m=m, r=r, w=weight)
    return [
        (dx + grad_sum if grad_sum else dx).to(input.dtype),
        terms.sum_to(covered).to(weight_dtype) if weight_dtype else None,
        grad.to(rstd.dtype).sum_to(covered).to(bias_dtype) if bias_dtype else None,
    ]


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
        found["eps"] = _through_variance(ops, rstd, grad_rstd)
    if not (training and use_input_stats):
        return {**found, "running_mean": grad_mean, "running_var": found.get("eps")}
    x, axes = by_group(input, mean)
    named = {"m": mean, "r": rstd, "grad_m": grad_mean, "grad_r": grad_rstd}
    rows = {name: _per_row(value, x) for name, value in named.items()}
    dx = _through_statistics(ops, x, prod(x.shape[d] for d in axes), **rows)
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
    m, r, w = _per_row(mean, x), _per_row(rstd, x), weight and weight.reshape(*x.shape[1:3], 1)
    dx, terms = _standardized_backward(ops, axes, measured, dy=dy, x=x, m=m, r=r, w=w)
    sums = (ops.sum(t.to(rstd.dtype), (0, 3)).reshape(prod(x.shape[1:3])) for t in (terms, dy))
    return [dx.reshape(*input.shape).to(input.dtype), *sums]


def unit_length(
    ops: Ops, grad_length: Value, input: Value, p: float, dim: Dims, length: Value
) -> Any:
    return norms.gradient(ops, grad_length, input, p, dim, length)


def unit_backward(
    ops: Ops, grad: Value, input: Value, length: Value, order: float, dim: Dims, eps: Any
) -> Any:
    along = ops.map("real(conj(dy) * x)", length.dtype, dy=grad, x=input).sum_to(length.shape)
    formula = "r = 1 / maximum(y, eps); r, -along * r * r if y >= eps else 0"
    r, grad_length = ops.map(formula, [length.dtype] * 2, y=length, eps=eps, along=along)
    through = norms.gradient(ops, grad_length, input.to(input.dtype.wide), order, dim, length)
    return (grad * r + through).to(input.dtype)
