"""Finite differences."""

from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def neighbours(x: Value, dim: int, count: int = 2) -> list[Value]:
    """Views that hold each run of `count` elements along an axis: its first, its second, ..."""
    runs = x.shape[dim] - count + 1
    return [x.narrow(dim, k, runs) if runs >= 0 else x.narrow(dim, 0, 0) for k in range(count)]


def diff(
    ops: Ops, input: Value, n: int, dim: int, prepend: Value | None, append: Value | None
) -> Any:
    checks.min_rank(1, input=input)
    checks.at_least(0, n=n)
    axis = geometry.axis(dim, input.ndim)
    pattern = (*input.shape[:axis], "any", *input.shape[axis + 1 :])
    checks.shape(pattern, prepend=prepend, append=append)
    if n == 0:
        return ops.map("x", input.dtype, x=input)
    x = ops.cat([*filter(None, (prepend, input, append))], axis) if prepend or append else input
    for _ in range(n):
        a, b = neighbours(x, axis)
        x = ops.map("a != b if kind == 'bool' else b - a", x.dtype, a=a, b=b)
        if x.shape[axis] == 0:
            break
    return x
