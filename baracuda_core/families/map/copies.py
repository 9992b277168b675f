"""Copies that change dtype or layout. Every other op's copies end up here."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, Call
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Value
from baracuda_core.families import checks
from baracuda_core.schedules.formulas import elementwise


def infer_astype(input: Spec, dtype: DType) -> Spec:
    return input.like(dtype)


def infer_alias(input: Spec) -> View:
    return View(input.shape, input.dtype, input.strides)


def infer_contiguous(input: Spec) -> Spec:
    return infer_alias(input) if input.is_contiguous else Spec(input.shape, input.dtype)


def plan(p: Builder, input: Ref, output: Ref) -> None:
    if p.fusing:  # where a conversion is the one thing that rounds
        formula = "x" if input.dtype is output.dtype else f"{output.dtype.name}(x)"
        return elementwise(p, formula, output, input.dtype.wide, x=input)
    if input.dtype is output.dtype:
        # Moving bits keeps NaN payloads, and lets all dtypes of one size share a kernel.
        raw = dtypes.UINT_OF_SIZE.get(input.dtype.itemsize, input.dtype)
        input, output = (ref.view(ref.shape, ref.strides, 0, raw) for ref in (input, output))
    elementwise(p, "x", output, input.dtype.wide, x=input)


def infer_conj(input: Spec) -> Spec:
    return input.like() if input.dtype.kind == "complex" else infer_alias(input)


def plan_conj(p: Builder, input: Ref, output: Ref) -> None:
    elementwise(p, "conj(x)", output, input.dtype.wide, x=input)


def conj_gradient(grad: Value) -> Value:
    return grad.conj()


def infer_bitcast(operand: Spec, new_dtype: DType) -> Spec:
    checks.kind("int", "uint", "float", new_dtype=Spec((), new_dtype))
    old, new = operand.dtype.itemsize, new_dtype.itemsize
    if new > old:
        checks.shape((..., new // old), operand=operand)
        return Spec(operand.shape[:-1], new_dtype)
    return Spec(operand.shape if new == old else (*operand.shape, old // new), new_dtype)


def plan_bitcast(p: Builder, operand: Ref, output: Ref) -> None:
    plan(p, operand, output.view(operand.shape, dtype=operand.dtype))


def infer_snapshot(input: Spec) -> Spec:
    return input.like()


def plan_snapshot(p: Builder, input: Ref, output: Ref) -> None:
    if p.on_host or not input.has_strides(output.strides):
        plan(p, input, output)
    else:
        p.call(Call("driver", "cuMemcpyAsync", (output, input, input.nbytes, CURRENT_STREAM)))


def gradient(grad: Value) -> Any:
    return grad
