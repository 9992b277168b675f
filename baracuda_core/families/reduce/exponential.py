"""logsumexp."""

from typing import Any

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.families.map import Exact, elementwise
from baracuda_core.families.reduce import SUM, reduce
from baracuda_core.families.reduce.axes import Dims, reduced_axes, reduced_shape, with_kept_axes
from baracuda_core.families.reduce.reducers import SATURATING_SUM_EXP
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value


def infer(input: Spec, dim: Dims, keepdim: bool) -> tuple[Spec, Spec]:
    dtype = input.dtype if input.dtype.inexact else dtypes.float32
    shape = reduced_shape(input, dim, keepdim)
    return Spec(shape, dtype), Spec(shape, dtype.wide)


def plan(p: Builder, input: Ref, dim: Dims, output: Ref, unrounded: Ref | None) -> None:
    axes, wide = reduced_axes(input, dim), output.dtype.wide
    if wide.kind != "complex":
        finish = "y = peak + log(total); y, y"
        reduce(p, SATURATING_SUM_EXP, "x", axes, [output, unrounded], finish, wide, x=input)
        return
    shift = p.empty(reduced_shape(input, dim, True), wide.real)
    total = p.empty(output.shape, wide)
    finish = "0 if isinf(peak) else peak"
    reduce(p, SATURATING_SUM_EXP, "real(x)", axes, shift, finish, x=Exact(input))
    reduce(p, SUM, "exp(x - shift)", axes, total, x=input, shift=shift)
    values = {"shift": shift.reshape(*output.shape), "total": total}
    elementwise(p, "y = shift + log(total); y, y", [output, unrounded], wide, **values)


def gradient(ops: Ops, grad: Value, input: Value, dim: Dims, unrounded: Value) -> Any:
    g, y = (with_kept_axes(value, input, dim) for value in (grad, unrounded))
    return ops.map("g * conj(exp(x - y))", input.dtype, x=input, g=g, y=y)
