"""The backward passes of the gates and cdist, in plain ops."""

from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_core.families.reduce.norms import norm_of_order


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
