"""Copies that change dtype or layout. Every other op's copies end up here."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import CURRENT_STREAM, Call
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Value
from baracuda_core.schedules.formulas import elementwise


def infer_astype(input: Spec, dtype: DType) -> Spec:
    return input.like(dtype)


def infer_contiguous(input: Spec) -> Spec:
    if input.is_contiguous:
        return View(input.shape, input.dtype, input.strides)
    return Spec(input.shape, input.dtype)


def plan(p: Builder, input: Ref, output: Ref) -> None:
    if p.fusing:  # where a conversion is the one thing that rounds
        formula = "x" if input.dtype is output.dtype else f"{output.dtype.name}(x)"
        return elementwise(p, formula, output, input.dtype.wide, x=input)
    if input.dtype is output.dtype:
        # Moving bits keeps NaN payloads, and lets all dtypes of one size share a kernel.
        raw = dtypes.UINT_OF_SIZE.get(input.dtype.itemsize, input.dtype)
        input, output = (ref.view(ref.shape, ref.strides, 0, raw) for ref in (input, output))
    elementwise(p, "x", output, input.dtype.wide, x=input)


def infer_snapshot(input: Spec) -> Spec:
    return input.like()


def plan_snapshot(p: Builder, input: Ref, output: Ref) -> None:
    if p.on_host or not input.has_strides(output.strides):
        plan(p, input, output)
    else:
        p.call(Call("driver", "cuMemcpyAsync", (output, input, input.nbytes, CURRENT_STREAM)))


def gradient(grad: Value) -> Any:
    return grad
