"""The trapezoidal rule."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.scan.differences import neighbours
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.scan import scan
from baracuda_core.schedules.scanners import RUNNING_SUM

# Integer coordinates are subtracted before they are rounded.
_AREA = "(a + b) * (cast(end - start) if dx is None else dx) / 2"


def _from_end(y: Spec, dim: int) -> int:
    return geometry.axis(dim, y.ndim) - y.ndim


def _aligned(x: Spec, axis: int) -> Shape:
    """A vector of coordinates lies along the axis. Any other tensor broadcasts."""
    return (*x.shape, *(1,) * (-1 - axis)) if x.ndim == 1 else x.shape


def infer(y: Spec, x: Spec | None, dx: Any, dim: int) -> Spec:
    """The areas of the trapezoids."""
    checks.min_rank(1, y=y, x=x)
    require(x is None or dx is None, "give 'x' or 'dx', not both")
    checks.kind("int", "uint", "float", "complex", x=x)
    axis, shape = _from_end(y, dim), y.shape
    if x:
        points = _aligned(x, axis)
        if len(points) < -axis or points[axis] != shape[axis]:
            raise checks.bad_shape("x", x, f"hold a number for each point of 'y', {shape}")
        shape = geometry.broadcast_shapes(y=shape, x=points)
    shape = geometry.replaced(shape, len(shape) + axis, 0 if shape[axis] == 0 else shape[axis] - 1)
    common = dtypes.result_type((y, x))
    return Spec(shape, common if common.inexact else dtypes.float32)


def _corners(y: Value, x: Value | None, dx: Any, axis: int) -> dict[str, Any]:
    heights = dict(zip("ab", neighbours(y, axis)))
    if x is None:
        return {**heights, "dx": 1 if dx is None else dx}
    start, end = neighbours(x.reshape(*_aligned(x, axis)), axis)
    return {**heights, "dx": None, "start": start, "end": end}


def _areas(ops: Ops, y: Value, x: Value | None, dx: Any, axis: int, wide: DType) -> Any:
    x, dx = x and x.to(x.dtype.wide), dx.to(wide) if isinstance(dx, Value) else dx
    return ops.map(_AREA, wide, **_corners(y.to(wide), x, dx, axis))


def total(ops: Ops, y: Value, x: Value | None, dx: Any, dim: int) -> Any:
    dtype, axis = infer(y, x, dx, dim).dtype, _from_end(y, dim)
    if x or y.shape[axis] == 0:
        return ops.sum(_areas(ops, y, x, dx, axis, dtype.wide), axis).to(dtype)
    # Evenly spaced points are read once, in aligned packs: all count in full but the two ends.
    y = y.to(dtype.wide)
    first, last = (ops.select(y, axis, at) for at in (0, -1))
    inner = ops.sum(y, axis) - (first + last) / 2
    return (inner if dx is None else inner * dx).to(dtype)


def running(ops: Ops, y: Value, x: Value | None, dx: Any, dim: int) -> Any:
    dtype, axis = infer(y, x, dx, dim).dtype, _from_end(y, dim)
    return ops.cumsum(_areas(ops, y, x, dx, axis, dtype.wide), axis).to(dtype)


def plan_running(p: Builder, y: Ref, x: Ref | None, dx: Any, dim: int, output: Ref) -> None:
    axis = _from_end(y, dim)
    values = _corners(y, x, dx, axis)
    if x and x.dtype.kind == "int":
        values |= {name: Exact(values[name]) for name in ("start", "end")}
    scan(p, RUNNING_SUM, _AREA, axis, output, compute=output.dtype.wide, **values)
