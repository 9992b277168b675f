"""Tensors made from numbers alone: constants, identities and progressions."""

import math
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import is_symbolic
from baracuda_core.families import checks
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.schedules.formulas import elementwise


def sized(size: Shape, dtype: DType, name: str = "size") -> Spec:
    if any(n < 0 for n in size):
        raise ArgumentValueError(f"'{name}' gives the shape {size}; sizes cannot be negative")
    return Spec(size, dtype)


def infer_full(size: Shape, dtype: DType | None, fill_value: Any = None) -> Spec:
    default = dtypes.float32 if fill_value is None else dtypes.result_type([fill_value])
    return sized(size, dtype or default)


def plan_full(
    p: Builder, output: Ref, fill_value: Any = None, *, constant: int | None = None
) -> None:
    value = fill_value if constant is None else constant
    elementwise(p, "value", output, output.dtype.wide, value=value)


def plan_empty(p: Builder) -> None:
    if p.fusing:
        raise Refused("a loop reads only what another has written")


def full_gradient(grad: Value) -> Value:
    return grad


def infer_eye(n: int, m: int | None, dtype: DType | None) -> Spec:
    return sized((n, n if m is None else m), dtype or dtypes.float32, "n" if n < 0 else "m")


def plan_eye(p: Builder, output: Ref) -> None:
    row, column = Position(output.shape, 0), Position(output.shape, 1)
    elementwise(p, "cast(row == column)", output, row=row, column=column)


def infer_iota(dtype: DType, shape: Shape, dimension: int) -> Spec:
    checks.within(0, len(shape) - 1, dimension=dimension)
    return sized(shape, dtype, "shape")


def plan_iota(p: Builder, dimension: int, output: Ref) -> None:
    elementwise(p, "i", output, dtypes.int64, i=Position(output.shape, dimension))


def _progression(start: Any, end: Any, step: Any, dtype: DType | None) -> tuple[Any, ...]:
    """start, end and step. As in PyTorch, int64 alone cuts them to integers before it counts."""
    if start is None and end is None:
        raise ArgumentTypeError("'end' is required")
    start, end = (0, start) if end is None else (0 if start is None else start, end)
    for name, value in ("start", start), ("end", end), ("step", step):
        require(is_symbolic(value) or math.isfinite(value), f"'{name}' must be finite")
    require(step != 0, "'step' must not be 0")
    if (end < start) if step > 0 else (end > start):
        raise ArgumentValueError(f"'step' is {step}, which leads from {start} away from {end}")
    if dtype is not dtypes.int64:
        return start, end, step
    if isinstance(step, float) and abs(step) < 1:
        raise ArgumentValueError(f"'step' is {step}, which is 0 as an int64")
    return tuple(int(value) if isinstance(value, float) else value for value in (start, end, step))


def infer_arange(start: Any, end: Any, step: Any, dtype: DType | None) -> Spec:
    start, end, step = _progression(start, end, step, dtype)
    if any(isinstance(value, float) for value in (start, end, step)):
        return Spec((math.ceil((end - start) / step),), dtype or dtypes.float32)
    return Spec((-((start - end) // step),), dtype or dtypes.int64)


def plan_arange(p: Builder, start: Any, end: Any, step: Any, output: Ref) -> None:
    # float32 cannot count past 2^24.
    compute = dtypes.float64 if output.dtype.inexact else dtypes.int64
    (first, _, step), i = _progression(start, end, step, output.dtype), Position(output.shape)
    formula = "i" if (first, step) == (0, 1) else "first + step * cast(i)"
    elementwise(p, formula, output, compute, first=first, step=step, i=i)


def infer_linspace(start: Any, end: Any, steps: int, dtype: DType | None) -> Spec:
    is_complex = "complex" in (start.dtype.kind, end.dtype.kind)
    if is_complex and dtype and dtype.kind != "complex":
        raise ArgumentTypeError(f"'dtype' is {dtype}, which cannot hold complex bounds")
    return sized((steps,), dtype or (dtypes.complex64 if is_complex else dtypes.float32), "steps")


def _power(dtype: DType, base: float) -> str:
    """base ** x. A float32 power is mended to first order for what rounding took from x."""
    if dtype.wide is dtypes.float32 and 0 < base < math.inf:
        return (
            "h = float32(x)\n"
            "float32(base) ** h * (1 + float32(log_base * (x - h)) if isfinite(h) else 1)"
        )
    return "base ** x"


def plan_linspace(
    p: Builder, start: Any, end: Any, steps: int, output: Ref, base: float | None = None
) -> None:
    """Each half counts from its own bound, so that both are met exactly."""
    # As in PyTorch, the bounds are cut to integers first, and a 16-bit power's are rounded.
    is_whole = not output.dtype.inexact
    if is_whole or (base is not None and output.dtype.itemsize == 2 and steps > 1):
        dtype = dtypes.int64 if is_whole else output.dtype
        bounds = [p.empty((), dtype) for _ in range(2)]
        elementwise(p, "start, end", bounds, dtype.wide, start=start, end=end)
        start, end = bounds
    elementwise(
        p,
        "step = (end - start) / gaps\n"
        "x = start + step * cast(i) if i < half else end - step * (gaps - cast(i))\n"
        + ("x" if base is None else _power(output.dtype, base)),
        output,
        dtypes.complex128 if output.dtype.kind == "complex" else dtypes.float64,
        start=start,
        end=end,
        gaps=max(steps - 1, 1),
        half=Exact(max(steps // 2, 1)),
        i=Position(output.shape),
        base=base,
        log_base=math.log(base) if base and base > 0 else None,
    )


def linspace_gradient(ops: Ops, grad: Value, steps: int) -> dict[str, Value]:
    share = ops.linspace(0, 1, steps, dtype=grad.dtype.wide.real, device=grad.device)
    return {"start": grad * (1 - share), "end": grad * share}


def logspace_gradient(
    ops: Ops, grad: Value, steps: int, base: float, output: Value
) -> dict[str, Value]:
    slope = ops.map("g * conj(y * log(cast(base)))", grad.dtype.wide, g=grad, y=output, base=base)
    return linspace_gradient(ops, slope, steps)
