"""fp8_linear: each of a layer's three products is quantised in blocks along its own summed axis."""

from math import prod

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.fp8.blocks import (
    BLOCK,
    LINE,
    SQUARE,
    plan_quantized,
    scales_gradient,
    scales_shape,
)
from baracuda_core.families.gemm.products import rows

_PLAIN = (dtypes.float16, dtypes.bfloat16, dtypes.float32)
_BY_LINES, _BY_SQUARES = "BlockWise1x128", "BlockWise128x128"


def infer(x: Spec, weight: Spec, bias: Spec | None, weight_scales: Spec | None) -> Spec:
    checks.min_rank(1, x=x)
    checks.shape(("output features", x.shape[-1]), weight=weight)
    if weight.dtype is dtypes.e4m3 and not weight_scales:
        raise ArgumentTypeError("'weight' is e4m3, so it needs 'weight_scales'")
    checks.dtype(*((dtypes.e4m3,) if weight_scales else _PLAIN), weight=weight)
    checks.dtype(dtypes.float32, weight_scales=weight_scales)
    checks.shape(scales_shape("weight", weight, SQUARE), weight_scales=weight_scales)
    checks.dtype(*_PLAIN, bias=bias)
    checks.shape(weight.shape[:1], bias=bias)
    return Spec((*x.shape[:-1], weight.shape[0]), x.dtype)


def _by_lines(p: Builder, x: Ref) -> tuple[Ref, Ref]:
    """At pitches that TMA can load, whatever the sizes."""
    if p.on_host:
        codes, scales = p.ops.fp8_quantize_blockwise(x, LINE)
        return codes, scales
    count, depth = x.shape
    pitch, height = (ceil_div(n, VECTOR_BYTES) * VECTOR_BYTES for n in (depth, count))
    codes = p.empty((count, pitch), dtypes.e4m3).narrow(1, 0, depth)
    scales = p.empty((ceil_div(depth, BLOCK), height), dtypes.float32).narrow(1, 0, count).mT
    plan_quantized(p, x, LINE, codes, scales)
    return codes, scales


def plan(
    p: Builder, x: Ref, weight: Ref, bias: Ref | None, weight_scales: Ref | None, output: Ref
) -> None:
    if not weight_scales:
        weight, weight_scales = p.ops.fp8_quantize_blockwise(weight, SQUARE)
    codes, scales = _by_lines(p, rows(x))
    p.ops.scaled_mm(
        *(codes, weight.mT, scales, _BY_LINES, weight_scales.mT, _BY_SQUARES),
        bias=bias,
        output_dtype=output.dtype,
        out=rows(output),
    )


def _grouped(x: Value) -> Value:
    """Rows in groups that split no block, so that sharding the groups changes no scale."""
    count = prod(x.shape[:-1])
    groups = (count // BLOCK, BLOCK) if count % BLOCK == 0 else (1, count)
    return x.reshape(*groups, x.shape[-1])


def gradient(
    ops: Ops, needs: set[str], grad: Value, x: Value, weight: Value, weight_scales: Value | None
) -> dict[str, Value]:
    """Rounding passes a gradient straight through. Codes get none: it would underflow in FP8."""
    found = {"bias": grad}
    if "x" in needs:
        found["x"] = ops.fp8_linear(grad, weight.mT, None, weight_scales and weight_scales.mT)
    if "weight_scales" in needs:
        of_weight = ops.fp8_weight_gradient(_grouped(grad), _grouped(x), dtypes.float32)
        found["weight_scales"] = scales_gradient(ops, of_weight, weight, SQUARE)
    if "weight" in needs and not weight_scales:
        found["weight"] = ops.fp8_weight_gradient(_grouped(grad), _grouped(x), weight.dtype)
    return found


def infer_weight_gradient(cotangent: Spec, x: Spec, dtype: DType) -> Spec:
    checks.rank(3, cotangent=cotangent)
    checks.shape((*cotangent.shape[:2], "input features"), x=x)
    return Spec((cotangent.shape[2], x.shape[2]), dtype)


def plan_weight_gradient(p: Builder, cotangent: Ref, x: Ref, output: Ref) -> None:
    (a, scale_a), (b, scale_b) = (_by_lines(p, rows(ref).mT) for ref in (cotangent, x))
    p.ops.scaled_mm(
        a, b.mT, scale_a, _BY_LINES, scale_b, _BY_LINES, output_dtype=output.dtype, out=output
    )
