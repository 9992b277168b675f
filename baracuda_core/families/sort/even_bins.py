"""histc. It finds a bin by PyTorch's arithmetic, and has no edges to compare with."""

import numpy as np

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.sort.tally import Binner, tally
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.operands import Alarm
from baracuda_core.schedules.formulas import elementwise

_BOUNDS = """
margin = cast(low == high if isfinite(low) and isfinite(high) else alarm[0])
low - margin, high + margin"""


def infer(input: Spec, bins: int, min: float, max: float) -> Spec:
    checks.positive(bins=bins)
    limit = float(np.finfo(input.dtype.wide.numpy).max) if input.dtype.inexact else 2**63 - 1
    checks.within(-limit, limit, min=min, max=max)
    checks.at_least(min, max=max)
    return Spec((bins,), input.dtype)


def plan(p: Builder, sku: Sku, input: Ref, bins: int, min: float, max: float, output: Ref) -> None:
    real = input.dtype.wide if input.dtype.inexact else dtypes.float64
    bound, number = (real, float) if input.dtype.inexact else (dtypes.int64, int)
    samples, bounds = p.dense(input).view((input.size,)), p.empty((2,), bound)
    low, high = number(min), number(max)
    if low == high and input.size:
        low, high = p.ops.aminmax(samples)
    alarm = Alarm(p.fault("'input' is not all finite; give 'min' and 'max'", ArgumentValueError))
    ends = [bounds.select(0, side) for side in range(2)]
    elementwise(p, _BOUNDS, ends, bound, low=low, high=high, alarm=alarm)

    def span(low: Array, high: Array) -> Array:
        return cast(high - low if bound.inexact else (high - low).view(np.uint64), real)

    def on_host(frame: Frame) -> Array:
        x, (low, high) = cast(frame.value(samples), bound), frame.value(bounds)[:, None]
        at = span(low, x) * bins / span(low, high)
        return np.where((x >= low) & (x <= high), np.where(at < bins, at, bins - 1), -1).astype(int)

    name = f"Even<{input.dtype.ctype}, {bound.ctype}, {real.ctype}>"
    binner = Binner(name, lambda: struct(samples, bounds, bins), on_host)
    values = {
        "count": tally(p, sku, binner, input.size, bins, None),
        "low": ends[0],
        "high": ends[1],
    }
    formula = "count if isfinite(low) and isfinite(high) else nan" if bound.inexact else "count"
    elementwise(p, formula, output, bound, **values)
