"""Ops that compute coordinates: those of a triangle, and those of row-major positions."""

from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.operands import Position
from baracuda_core.schedules.formulas import elementwise

# Row i of the trapezoid starts at i * first + i * (i - 1) / 2. The root may be off by one.
_LOWER = """
k = at if lower else last - at
b = float64(2 * first - 1)
guess = int64((sqrt(b * b + 8 * float64(k)) - b) / 2)
ahead = k - guess * first - (guess * (guess - 1) >> 1)
i = guess - 1 if ahead < 0 else guess + 1 if ahead >= first + guess else guess
whole = (k - sloped) // col
r = top + (i if k < sloped else height + whole)
c = k - i * first - (i * (i - 1) >> 1) if k < sloped else k - sloped - whole * col
r if lower else row - 1 - r, c if lower else col - 1 - c
"""


class _Triangle(NamedTuple):
    """A lower one: `top` empty rows, a trapezoid whose rows grow from `first`, then whole rows."""

    top: int
    first: int
    height: int
    sloped: int  # elements of the trapezoid
    size: int

    @classmethod
    def of(cls, row: int, col: int, offset: int, side: int) -> "_Triangle":
        """An upper triangle is a lower one, turned by half a circle."""
        offset = offset if side < 0 else col - row - offset
        top = min(max(-offset, 0), row)
        first = min(max(offset, 0) + 1, col)
        height = min(col - first, row - top)
        sloped = height * first + height * (height - 1) // 2
        return cls(top, first, height, sloped, sloped + (row - top - height) * col)


def infer_triangle(row: int, col: int, offset: int, dtype: DType | None, *, side: int) -> Spec:
    checks.at_least(0, row=row, col=col)
    return Spec((2, _Triangle.of(row, col, offset, side).size), dtype or dtypes.int64)


def plan_triangle(p: Builder, row: int, col: int, offset: int, output: Ref, *, side: int) -> None:
    *shape, size = triangle = _Triangle.of(row, col, offset, side)
    elementwise(
        p,
        _LOWER,
        [output.select(0, 0), output.select(0, 1)],
        dtypes.int64,
        at=Position((size,)),
        lower=side < 0,
        last=size - 1,
        row=row,
        col=col,
        **dict(zip(triangle._fields, shape)),
    )


def unravel_index(ops: Ops, indices: Value, shape: Shape) -> list[Any]:
    require(all(n > 0 for n in shape), f"'shape' is {shape}; its sizes must be positive")
    require(prod(shape) < 2**63, f"'shape' is {shape}, which int64 cannot count")
    rest, coordinates = indices.to(dtypes.int64), []
    for size in reversed(shape):
        above = ops.floor_divide(rest, size)
        coordinates.append(rest - above * size)
        rest = above
    return coordinates[::-1]
