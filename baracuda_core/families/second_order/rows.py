"""The backward passes of cross_entropy, the gates and cdist, in plain ops."""

from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.loss.classes import class_axis
from baracuda_core.families.reduce.norms import norm_of_order


def cross_entropy(
    ops: Ops,
    grad: Value,
    input: Value,
    target: Value,
    weight: Value | None,
    ignore_index: int,
    label_smoothing: float,
    of: str,
) -> Any:
    """families/loss/cross_entropy.py has the formulas."""
    axis, wide = class_axis(input.shape), input.dtype.wide
    by_class = input.shape[axis], *(1,) * (input.ndim - axis - 1)
    log_p = ops.log_softmax(input, axis, dtype=wide)
    values: dict[str, Any] = {
        "g": grad,
        "w": weight and weight.reshape(*by_class),
        "s": label_smoothing,
    }
    scale = "k = g if w is None else g * w"
    if of == "target":
        return ops.map(f"{scale}; -k * (1 - s) * log_p", target.dtype, log_p=log_p, **values)
    t, kept = target, True
    if not target.dtype.inexact:
        indices = target.reshape(*geometry.replaced(input.shape, axis, 1))
        t = ops.eq(indices, ops.arange(by_class[0], device=input.device).reshape(*by_class))
        kept = ops.ne(indices, ignore_index)
    if of == "weight":
        assert weight
        formula = "q = (1 - s) * t + s / n; -g * q * log_p if soft or (kept and q != 0) else 0"
        values.update(t=t, kept=kept, n=by_class[0], soft=target.dtype.inexact, w=None)
        terms = ops.map(formula, wide, log_p=log_p, **values)
        return terms.sum_to(by_class).reshape(*weight.shape)
    formula = f"{scale}; k * ((1 - s) * t + s / n) if kept else 0"
    q = ops.map(formula, wide, t=t, kept=kept, n=by_class[0], **values)
    mass = ops.sum(q, axis, True)
    return ops.map("mass * exp(log_p) - q", input.dtype, mass=mass, log_p=log_p, q=q)


def gate(ops: Ops, grad: Value, input: Value, dim: int, gate: str, approximate: str) -> Any:
    half = input.shape[dim] // 2
    a, b = (input.narrow(dim, start, half) for start in (0, half))
    formula = f"g * {gate}(b), {gate}_backward(b, g * a)"
    halves = ops.map(formula, [input.dtype] * 2, g=grad, a=a, b=b, approximate=approximate)
    return ops.cat(halves, dim)


def pair_distances(
    ops: Ops, grad: Value, x1: Value, x2: Value, distances: Value, order: float
) -> Any:
    term = f"x = a - b; g * ({norm_of_order(order).slope})"
    points = {"a": x1.unsqueeze(-2), "b": x2.unsqueeze(-3), "p": order}
    pairs = {"g": grad.unsqueeze(-1), "y": distances.unsqueeze(-1)}
    return ops.sum(ops.map(term, x1.dtype.wide, **points, **pairs), -2).to(x1.dtype)
