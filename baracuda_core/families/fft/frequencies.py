"""fft_fftfreq and fft_rfftfreq."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.schedules.formulas import elementwise


def infer(n: int, d: Any, dtype: DType | None, *, onesided: bool) -> Spec:
    checks.at_least(0, n=n)
    checks.real(d=d)
    return Spec((n // 2 + 1 if onesided else n,), dtype or dtypes.float32)


def plan(p: Builder, n: int, d: Any, output: Ref, *, onesided: bool) -> None:
    formula = "cast(i if onesided or 2 * i < n else i - n) / (d * cast(n))"
    i, compute = Position(output.shape), output.dtype.wide.real
    elementwise(p, formula, output, compute, i=i, n=Exact(n), d=d, onesided=onesided)
