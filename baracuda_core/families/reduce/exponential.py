"""logsumexp = shift + log_total. The two are saved apart: a huge shift would swallow the other."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.reduce.axes import Dims, reduced_axes, reduced_shape, with_kept_axes
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import SATURATING_SUM_EXP, SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_SHIFT = "0.0 if isinf(peak) else peak"


def infer(input: Spec, dim: Dims, keepdim: bool) -> tuple[Spec, Spec, Spec]:
    dtype = input.dtype if input.dtype.inexact else dtypes.float32
    shape = reduced_shape(input, dim, keepdim)
    return Spec(shape, dtype), Spec(shape, dtype.wide.real), Spec(shape, dtype.wide)


def plan(
    p: Builder, input: Ref, dim: Dims, output: Ref, shift: Ref | None, log_total: Ref | None
) -> None:
    axes, wide = reduced_axes(input, dim), output.dtype.wide
    if wide.kind != "complex":
        finish = f"rest = log(total); peak + rest, {_SHIFT}, rest"
        reduce(p, SATURATING_SUM_EXP, "x", axes, [output, shift, log_total], finish, wide, x=input)
        return
    shift, total = shift or p.empty(output.shape, wide.real), p.empty(output.shape, wide)
    reduce(p, SATURATING_SUM_EXP, "real(x)", axes, shift, _SHIFT, x=Exact(input))
    kept = shift.reshape(*reduced_shape(input, dim, True))
    reduce(p, SUM, "exp(x - shift)", axes, total, x=input, shift=kept)
    formula = "rest = log(total); shift + rest, rest"
    elementwise(p, formula, [output, log_total], wide, shift=shift, total=total)


def gradient(ops: Ops, grad: Value, input: Value, dim: Dims, shift: Value, log_total: Value) -> Any:
    g, by, rest = (with_kept_axes(value, input, dim) for value in (grad, shift, log_total))
    return ops.map("g * conj(exp(x - by - rest))", input.dtype, x=input, g=g, by=by, rest=rest)
