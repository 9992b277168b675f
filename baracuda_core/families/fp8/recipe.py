"""Delayed scaling: a tensor's scale comes from its magnitudes in earlier steps."""

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.fp8.casts import largest
from baracuda_core.ir.operands import Position, Table
from baracuda_core.ir.reducers import AMAX
from baracuda_core.schedules.formulas import elementwise, reduce


def infer(amax_history: Spec, scale: Spec, scale_inv: Spec, dtype: DType, margin: int) -> None:
    largest(dtype)
    checks.dtype(dtypes.float32, scale=scale, scale_inv=scale_inv)
    shape = amax_history.shape
    require(shape and shape[0] > 0, f"'amax_history' has shape {shape}; it needs at least one step")
    require(abs(margin) < 100, f"'margin' is {margin}; it must lie in (-100, 100)")
    for name, tensor in ("scale", scale), ("scale_inv", scale_inv):
        require(
            tensor.shape in (shape[1:], shape[1:] or (1,)),
            f"'{name}' has shape {tensor.shape}; a step of the history has {shape[1:]}",
        )


def plan(
    p: Builder, amax_history: Ref, scale: Ref, scale_inv: Ref, dtype: DType, margin: int
) -> None:
    past = p.copy(p.empty(amax_history.shape, dtypes.float32), amax_history)
    amax = p.empty(scale.shape, dtypes.float32)
    reduce(p, AMAX, "x", [0], amax, x=past)
    elementwise(
        p,
        "s = minimum(limit / amax, most) if amax > 0 and isfinite(amax) else scale\ns, 1 / s",
        [scale, scale_inv],
        amax=amax,
        scale=scale,
        limit=largest(dtype) / 2.0**margin,
        most=float(np.finfo(np.float32).max),
    )
    earlier, age = Table(past, 0, p.bad_index("amax_history")), Position(past.shape, 0)
    elementwise(p, "past[age - 1] if age > 0 else 0.0", amax_history, past=earlier, age=age)
