"""Linear layers whose weights and activations are both int8."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, float32, int8
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.integer import int8_product
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.quant.grouping import grouping
from baracuda_core.families.quant.matrix import FLOATS

_DEEPEST = 2**31 // 128**2 - 1


def infer(input: Spec, weight: Spec, weight_scales: Spec, bias: Spec | None) -> Spec:
    checks.dtype(int8, weight=weight)
    checks.dtype(*FLOATS, weight_scales=weight_scales, bias=bias)
    checks.min_rank(1, input=input)
    checks.shape(("N", input.shape[-1]), weight=weight)
    if weight.shape[1] > _DEEPEST:
        raise checks.bad_shape("weight", weight, f"have rows of at most {_DEEPEST}, for int32 sums")
    grouping(weight.shape, "channel").check(weight_scales=weight_scales)
    checks.shape((weight.shape[0],), bias=bias)
    return Spec((*input.shape[:-1], weight.shape[0]), input.dtype)


def infer_smooth(
    input: Spec,
    weight: Spec,
    input_scale: Spec | Number,
    weight_scales: Spec,
    bias: Spec | None,
    out_dtype: DType,
) -> Spec:
    checks.dtype(*FLOATS, out_dtype=out_dtype)
    checks.real(input_scale=input_scale)
    grouping(input.shape, "tensor").check(input_scale=input_scale)
    return infer(input, weight, weight_scales, bias).like(out_dtype)


def _product(
    p: Builder, sku: Sku, output: Ref, codes: Ref, weight: Ref, scales: Ref, epilogue: Epilogue
) -> None:
    rows, (columns, depth) = prod(codes.shape[:-1]), weight.shape
    epilogue = epilogue._replace(scale_b=scales.reshape(columns))
    int8_product(
        p, sku, output.view((rows, columns)), codes.reshape(rows, depth), weight.mT, epilogue
    )


def plan(
    p: Builder, sku: Sku, input: Ref, weight: Ref, weight_scales: Ref, bias: Ref | None, output: Ref
) -> None:
    codes, scales, _ = p.ops.dynamic_quantize(input)
    epilogue = Epilogue(scale_a=scales.reshape(scales.size, 1), bias=bias)
    _product(p, sku, output, codes, weight, weight_scales, epilogue)


def plan_smooth(
    p: Builder,
    sku: Sku,
    input: Ref,
    weight: Ref,
    input_scale: Ref | Number,
    weight_scales: Ref,
    bias: Ref | None,
    output: Ref,
) -> None:
    alpha = input_scale.view(()) if isinstance(input_scale, Ref) else input_scale
    _product(p, sku, output, input, weight, weight_scales, Epilogue(alpha=alpha, bias=bias))


def gradient(
    ops: Ops, needs: set[str], grad: Value, input: Value, weight: Value, weight_scales_spec: Spec
) -> dict[str, Any]:
    found = {"bias": grad.to(float32)}
    if "weight_scales" in needs:
        ones = filled(ops, weight_scales_spec, 1)
        terms = grad * ops.quantized_linear(input.to(float32), weight, ones)
        found["weight_scales"] = terms.sum_to(weight.shape[:1]).reshape(*ones.shape)
    return found


def smooth_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    input: Value,
    weight: Value,
    input_scale: Any,
    weight_scales: Value,
) -> dict[str, Any]:
    found, outputs = {"bias": grad.to(float32)}, weight.shape[:1]
    if needs - {"bias"}:
        terms = grad * ops.smoothquant_linear(input, weight, 1.0, filled(ops, weight_scales, 1))
        by_output = terms.sum_to(outputs)
        scale = input_scale.reshape() if isinstance(input_scale, Value) else input_scale
        found["weight_scales"] = (by_output * scale).reshape(*weight_scales.shape)
    if "input_scale" in needs:
        total = ops.sum(by_output * weight_scales.reshape(*outputs))
        found["input_scale"] = total.reshape(*input_scale.shape)
    return found
