"""Finite differences."""

from typing import Any

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import constant
from baracuda_core.families import checks

# The values a, b and c lie h and k apart. A slope of the second order is their parabola's.
_CHORDS = "s = (b - a) / h; t = (c - b) / k; "
_CENTRAL, _UNEVEN_CENTRAL = "(c - a) / (2 * h)", _CHORDS + "(k * s + h * t) / (h + k)"
_ENDS = {
    1: ("(b - a) / h", "(b - a) / h"),
    2: (_CHORDS + "s - h * (t - s) / (h + k)", _CHORDS + "t + k * (t - s) / (h + k)"),
}


def neighbours(x: Value, dim: int) -> tuple[Value, Value]:
    """The earlier and the later of each pair along an axis."""
    if x.shape[dim] == 0:
        return x, x
    return x.narrow(dim, 0, x.shape[dim] - 1), x.narrow(dim, 1, x.shape[dim] - 1)


def diff(
    ops: Ops, input: Value, n: int, dim: int, prepend: Value | None, append: Value | None
) -> Any:
    checks.min_rank(1, input=input)
    checks.at_least(0, n=n)
    axis = geometry.axis(dim, input.ndim)
    pattern: checks.Pattern = (*input.shape[:axis], "any", *input.shape[axis + 1 :])
    checks.shape(pattern, prepend=prepend, append=append)
    if n == 0:
        return ops.map("x", input.dtype, x=input)
    x = ops.cat([*filter(None, (prepend, input, append))], axis) if prepend or append else input
    dtype = x.dtype
    x = x.to(dtype.wide) if n > 1 else x  # the terms of its gradient then cancel
    for _ in range(n):
        a, b = neighbours(x, axis)
        x = ops.map("a != b if kind == 'bool' else b - a", x.dtype, a=a, b=b)
        if x.shape[axis] == 0:
            break
    return x.to(dtype)


def _derivative(ops: Ops, f: Value, given: DType, spacing: Any, axis: int, order: int) -> Any:
    """`f` is widened from the dtype that was `given`, since the terms of its gradient cancel."""
    n, is_tensor = f.shape[axis], isinstance(spacing, Value)
    if n <= order:
        raise checks.bad_shape("input", f, f"have at least {order + 1} points along axis {axis}")
    dtype = dtypes.result_type((f.like(given), spacing if is_tensor else constant(spacing)))
    dtype = dtype if dtype.inexact else dtypes.float32
    if uneven := is_tensor and spacing.ndim > 0:
        checks.shape((n,), spacing=spacing)
        spacing = ops.diff(spacing).reshape(n - 1, *(1,) * (f.ndim - 1 - axis))
    spacing = spacing.to(dtype.wide) if is_tensor else spacing

    def stencil(formula: str, points: int, first: int, count: int) -> Any:
        values = {name: f.narrow(axis, first + i, count) for i, name in enumerate("abc"[:points])}
        for i, name in enumerate("hk"[: points - 1]):
            values[name] = spacing.narrow(0, first + i, count) if uneven else spacing
        return ops.map(formula, dtype, **values)

    start, end = (stencil(x, order + 1, at, 1) for x, at in zip(_ENDS[order], (0, n - 1 - order)))
    inner = stencil(_UNEVEN_CENTRAL if uneven else _CENTRAL, 3, 0, n - 2)
    return ops.cat([start, inner, end], axis)


def derivatives(
    ops: Ops, input: Value, spacing: Any, dim: Shape | None, edge_order: int
) -> list[Any]:
    checks.one_of(_ENDS, edge_order=(order := int(edge_order)))
    axes = range(input.ndim) if dim is None else [geometry.axis(d, input.ndim) for d in dim]
    require(len({*axes}) == len(axes) <= input.ndim, "'dim' must name distinct axes of 'input'")
    each = spacing if type(spacing) is list else [1 if spacing is None else spacing] * len(axes)
    require(len(each) == len(axes), f"'spacing' needs an entry for each of the {len(axes)} axes")
    wide = input.to(input.dtype.wide)
    return [_derivative(ops, wide, input.dtype, h, axis, order) for h, axis in zip(each, axes)]
