"""Scaled casts to and from FP8."""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import f32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Value
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.rows import as_rows, matrix, row_layout

_SOURCE = "fp8/casts.cu"
_THREADS = 256
_PACKS = 4
_TILE = 128
_LARGEST = {dtypes.e4m3: 448.0, dtypes.e5m2: 57344.0}
_LEAST_AMAX = 1e-12  # of a row, so that a row of zeros has a finite scale


def largest(dtype: DType) -> float:
    checks.dtype(*_LARGEST, dtype=dtype)
    return _LARGEST[dtype]


def infer(input: Spec, amax_history: Spec | None, dtype: DType) -> Spec:
    largest(dtype)
    if amax_history:
        checks.dtype(dtypes.float32, amax_history=amax_history)
        shape = amax_history.shape
        require(
            len(shape) <= 1 and amax_history.size > 0,
            f"'amax_history' has shape {shape}; it must be a vector of at least one entry",
        )
    return input.like(dtype)


def infer_transposed(input: Spec, amax_history: Spec | None, dtype: DType) -> tuple[Spec, Spec]:
    require(input.ndim == 2, f"'input' has shape {input.shape}; it must be a matrix")
    infer(input, amax_history, dtype)
    return Spec(input.shape, dtype), Spec(input.shape[::-1], dtype)


def on_host(input: Array, scale: Any, amax_history: Array | None, dtype: DType) -> Array:
    scaled, limit = input * np.float32(scale), largest(dtype)
    if amax_history is not None:
        amax_history.flat[0] = np.abs(input).max(initial=amax_history.flat[0])
    return np.asarray(np.clip(scaled, -limit, limit))


def transposed_on_host(arguments: dict[str, Any]) -> tuple[Array, Array]:
    codes = on_host(**arguments)
    return codes, codes.T


def plan(p: Builder, input: Ref, scale: Any, amax_history: Ref | None, output: Ref) -> None:
    if input.align != VECTOR_BYTES or not input.has_strides(output.strides):
        input = p.copy(p.empty(input.shape, input.dtype, output.strides), input)
    p.launch(
        Kernel(_SOURCE, f"quantize<{input.dtype.ctype}, {output.dtype.ctype}, {_PACKS}>"),
        ceil_div(input.nbytes, _THREADS * _PACKS * VECTOR_BYTES),
        _THREADS,
        *(input, input.size, p.scalar(scale, dtypes.float32), amax_history, output),
    )


def plan_transposed(
    p: Builder, input: Ref, scale: Any, amax_history: Ref | None, output: Ref, transposed: Ref
) -> None:
    if not input.is_contiguous and input.mT.is_contiguous:
        input, output, transposed = input.mT, transposed, output
    rows, columns = input.shape
    aligned = rows % 4 == 0 and columns * input.dtype.itemsize % VECTOR_BYTES == 0
    p.launch(
        Kernel(
            _SOURCE, f"cast_transpose<{input.dtype.ctype}, {output.dtype.ctype}, {int(aligned)}>"
        ),
        ceil_div(rows, _TILE) * ceil_div(columns, _TILE),
        _THREADS,
        *(p.dense(input), rows, columns, p.scalar(scale, dtypes.float32), amax_history),
        *(output, transposed),
    )


def infer_per_token(input: Spec) -> tuple[Spec, Spec]:
    require(input.ndim > 0, "'input' is 0-d; it needs an axis to scale along")
    return Spec(input.shape, dtypes.e4m3), Spec((*input.shape[:-1], 1), dtypes.float32)


def per_token_on_host(input: Array) -> tuple[Array, Array]:
    amax, limit = np.abs(input).max(-1, keepdims=True, initial=_LEAST_AMAX), largest(dtypes.e4m3)
    return input * (limit / amax), amax / limit


def plan_per_token(p: Builder, input: Ref, codes: Ref, scales: Ref) -> None:
    limit = largest(dtypes.e4m3)
    if not input.size:
        elementwise(p, "amax / limit", scales, amax=_LEAST_AMAX, limit=limit)
        return
    rows = as_rows(p, input)
    layout = row_layout(p, rows)
    layout.launch(
        p,
        Kernel(_SOURCE, f"quantize_rows<{layout.ctype}, {input.dtype.ctype}>"),
        rows.shape[0],
        *rows.shape,
        *(matrix(rows), f32(limit), f32(_LEAST_AMAX)),
        *(matrix(codes.view(rows.shape)), scales),
    )


def infer_widened(input: Spec, scale_inv: Any, dtype: DType) -> Spec:
    checks.dtype(*dtypes.GROUPS["floats"], dtype=dtype)
    checks.shape((), (1,), input.shape[:-1], (*input.shape[:-1], 1), scale_inv=scale_inv)
    return input.like(dtype)


def _scale_by_row(input: Spec, scale_inv: Any) -> Any:
    """In a shape that broadcasts against the input."""
    if not isinstance(scale_inv, Value):
        return scale_inv
    return scale_inv.reshape(*(() if scale_inv.size == 1 else (*input.shape[:-1], 1)))


def plan_widened(p: Builder, input: Ref, scale_inv: Any, output: Ref) -> None:
    scale = _scale_by_row(input, scale_inv)
    elementwise(p, "x * scale", output, output.dtype.wide, x=input, scale=scale)


def widened_gradient(grad: Value, input: Value, scale_inv: Value) -> dict[str, Value]:
    terms = grad.to(grad.dtype.wide) * input.to(grad.dtype.wide)
    total = terms.sum_to(_scale_by_row(input, scale_inv).shape)
    return {"scale_inv": total.reshape(*scale_inv.shape)}
