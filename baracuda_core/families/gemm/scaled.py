"""scaled_mm: products of FP8 matrices."""

from typing import TypeVar

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import GROUPS, DType
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.fp8.blocks import BLOCK, LINE, SQUARE, scales_gradient
from baracuda_core.families.gemm.block_scaled import (
    Blocks,
    dequantized_product,
    tensor_core_product,
)
from baracuda_core.families.gemm.epilogue import Epilogue, before_activation, check_activation
from baracuda_core.families.gemm.planner import gemm, gemm_by
from baracuda_core.families.gemm.products import product_shape

_PLAIN = (dtypes.float16, dtypes.bfloat16, dtypes.float32)
_MULTIPLE = 16  # of K and N, for the library's FP8 kernels
_BLOCKS = {"BlockWise1x128": LINE, "BlockWise128x128": SQUARE}
V = TypeVar("V", bound=Value)


def _check_recipes(a: str, b: str) -> None:
    checks.one_of(("TensorWise", "RowWise", *_BLOCKS), scale_recipe_a=a, scale_recipe_b=b)
    if (a in _BLOCKS) != (b in _BLOCKS) or a == b == "BlockWise128x128":
        rule = f"pair with {a!r}; block scales go together, at least one of them 'BlockWise1x128'"
        raise checks.bad_value("scale_recipe_b", b, rule)


def _check_scale(side: str, scale: Spec, recipe: str, lines: int, depth: int) -> None:
    """`lines` is M or N."""
    if recipe == "TensorWise":
        if scale.size != 1:
            raise checks.bad_shape(f"scale_{side}", scale, f"have one element for {recipe}")
        return
    steps = ceil_div(depth, BLOCK)
    if recipe == "RowWise":
        allowed = [(lines, 1) if side == "a" else (1, lines)]
    elif _BLOCKS[recipe] == LINE:
        allowed = [(lines, steps)]
    else:  # PyTorch pads the steps to a multiple of 4
        allowed = [(n, ceil_div(lines, BLOCK)) for n in (steps, ceil_div(steps, 4) * 4)]
    if scale.ndim != 2 or scale.shape not in allowed:
        shapes = " or ".join(dict.fromkeys(map(str, allowed)))
        raise checks.bad_shape(f"scale_{side}", scale, f"be {shapes} for {recipe}")


def _by_blocks(codes: V, scale: V, recipe: str) -> tuple[V, V, Shape]:
    """The arguments of fp8_dequantize_blockwise, for mat_a or for mat_b's transpose."""
    if _BLOCKS[recipe] == SQUARE:
        scale = scale.narrow(0, 0, ceil_div(codes.shape[1], BLOCK)).mT
    return codes, scale, _BLOCKS[recipe]


def infer(
    mat_a: Spec,
    mat_b: Spec,
    scale_a: Spec,
    scale_recipe_a: str,
    scale_b: Spec,
    scale_recipe_b: str,
    bias: Spec | None,
    output_dtype: DType | None,
    contraction_dim: Shape,
    activation: str | None,
) -> Spec:
    m, n = product_shape(2, mat_a=mat_a, mat_b=mat_b)
    checks.dtype(*GROUPS["fp8"], mat_b=mat_b)
    checks.dtype(*_PLAIN, bias=bias)
    checks.dtype(*_PLAIN, *GROUPS["fp8"], output_dtype=output_dtype)
    checks.dtype(dtypes.float32, scale_a=scale_a, scale_b=scale_b)
    _check_recipes(scale_recipe_a, scale_recipe_b)
    _check_scale("a", scale_a, scale_recipe_a, m, mat_a.shape[1])
    _check_scale("b", scale_b, scale_recipe_b, n, mat_a.shape[1])
    checks.shape((n,), bias=bias)
    if contraction_dim not in ((), (1, 0), (-1, -2), (-1, 0), (1, -2)):
        rule = "be left out; transpose the operands"
        raise checks.bad_value("contraction_dim", contraction_dim, rule)
    check_activation(activation)
    return Spec((m, n), output_dtype or mat_a.dtype)


def plan(
    p: Builder,
    mat_a: Ref,
    mat_b: Ref,
    scale_a: Ref,
    scale_recipe_a: str,
    scale_b: Ref,
    bias: Ref | None,
    use_fast_accum: bool,
    activation: str | None,
    output: Ref,
) -> None:
    if scale_recipe_a in _BLOCKS:
        raise Refused("it takes no block scales")
    if mat_a.dtype is mat_b.dtype is dtypes.e5m2 or any(n % _MULTIPLE for n in mat_b.shape):
        raise Refused(f"it needs an e4m3 operand, and K and N in multiples of {_MULTIPLE}")
    m, n = output.shape
    if scale_a.size == scale_b.size == 1:
        scales = scale_a.view(()), scale_b.view(())
    else:  # the library takes two numbers or two vectors
        scales = _spread(scale_a, (m, 1)), _spread(scale_b, (1, n))
    scaled = Epilogue(scale_a=p.dense(scales[0]), scale_b=p.dense(scales[1]))
    if bias and output.dtype is dtypes.float32:  # the library would read this bias as bf16
        gemm(p, output, mat_a, mat_b, scaled, fast_sums=use_fast_accum)
        Epilogue(bias=bias, activation=activation).apply(p, output, output)
    else:
        epilogue = scaled._replace(bias=bias, activation=activation)
        gemm(p, output, mat_a, mat_b, epilogue, fast_sums=use_fast_accum)


def _spread(scale: Ref, shape: Shape) -> Ref:
    return (scale.view(()) if scale.size == 1 else scale).broadcast_to(shape)


def plan_widened(
    p: Builder,
    sku: Sku,
    mat_a: Ref,
    mat_b: Ref,
    scale_a: Ref,
    scale_recipe_a: str,
    scale_b: Ref,
    bias: Ref | None,
    activation: str | None,
    output: Ref,
) -> None:
    """For any GPU and shape: bf16 holds every FP8 value."""
    if scale_recipe_a in _BLOCKS:
        raise Refused("it takes no block scales")
    (m, n), product = output.shape, p.empty(output.shape, dtypes.float32)
    gemm_by(p, sku, product, mat_a.to(dtypes.bfloat16), mat_b.to(dtypes.bfloat16))
    scales = _spread(scale_a, (m, 1)), _spread(scale_b, (1, n))
    Epilogue(None, *scales, bias=bias, activation=activation).apply(p, output, product)


def plan_blocks(
    p: Builder,
    sku: Sku,
    mat_a: Ref,
    mat_b: Ref,
    scale_a: Ref,
    scale_recipe_a: str,
    scale_b: Ref,
    scale_recipe_b: str,
    bias: Ref | None,
    activation: str | None,
    output: Ref,
) -> None:
    if scale_recipe_a not in _BLOCKS:
        raise Refused("it takes only block scales")
    a = Blocks(*_by_blocks(mat_a, scale_a, scale_recipe_a))
    b = Blocks(*_by_blocks(mat_b.mT, scale_b, scale_recipe_b))
    product = tensor_core_product if sku.backend == "kernel" else dequantized_product
    product(p, output, a, b, Epilogue(bias=bias, activation=activation))


def _dequantized(ops: Ops, codes: Value, scale: Value, recipe: str) -> Value:
    """mat_a or mat_b's transpose, times its scales, in float32."""
    if recipe not in _BLOCKS:
        return codes.to(dtypes.float32) * scale.reshape(scale.size, 1)
    scaled: Value = ops.fp8_dequantize_blockwise(*_by_blocks(codes, scale, recipe))
    return scaled


def _scale_gradient(ops: Ops, grad: Value, codes: Value, scale: Value, recipe: str) -> Value:
    """From the gradient of `_dequantized`."""
    if recipe not in _BLOCKS:
        return (grad * codes.to(dtypes.float32)).sum_to((scale.size, 1)).reshape(*scale.shape)
    found = scales_gradient(ops, grad, codes, _BLOCKS[recipe])
    if _BLOCKS[recipe] == SQUARE:
        found = ops.pad(found.mT, (0, 0, 0, scale.shape[0] - found.shape[1]))
    return found


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    mat_a: Value,
    mat_b: Value,
    scale_a: Value,
    scale_recipe_a: str,
    scale_b: Value,
    scale_recipe_b: str,
    bias: Value | None,
    activation: str | None,
) -> dict[str, Value]:
    """That of the same product in float32."""
    a, b = (mat_a, scale_a, scale_recipe_a), (mat_b.mT, scale_b, scale_recipe_b)
    grad = grad.to(dtypes.float32)
    if activation:
        y = _dequantized(ops, *a) @ _dequantized(ops, *b).mT
        grad = before_activation(ops, grad, activation, y + bias if bias else y)
    found = {"bias": grad}
    if "scale_a" in needs:
        found["scale_a"] = _scale_gradient(ops, grad @ _dequantized(ops, *b), *a)
    if "scale_b" in needs:
        found["scale_b"] = _scale_gradient(ops, grad.mT @ _dequantized(ops, *a), *b)
    return found
