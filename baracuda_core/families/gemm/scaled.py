"""scaled_mm: products of FP8 matrices."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import GROUPS, DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import Epilogue, before_activation, check_activation
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.families.gemm.products import product_shape

_PLAIN = (dtypes.float16, dtypes.bfloat16, dtypes.float32)
_MULTIPLE = 16  # of K and N, for the library's FP8 kernels


def _check_scale(side: str, scale: Spec, recipe: str, row_wise: Shape) -> None:
    checks.one_of(("TensorWise", "RowWise"), **{f"scale_recipe_{side}": recipe})
    if scale.size != 1 if recipe == "TensorWise" else scale.shape != row_wise:
        rule = "have one element" if recipe == "TensorWise" else f"be {row_wise}"
        raise checks.bad_shape(f"scale_{side}", scale, f"{rule} for {recipe}")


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
    _check_scale("a", scale_a, scale_recipe_a, (m, 1))
    _check_scale("b", scale_b, scale_recipe_b, (1, n))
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
    scale_b: Ref,
    bias: Ref | None,
    use_fast_accum: bool,
    activation: str | None,
    output: Ref,
) -> None:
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
    mat_a: Ref,
    mat_b: Ref,
    scale_a: Ref,
    scale_b: Ref,
    bias: Ref | None,
    activation: str | None,
    output: Ref,
) -> None:
    """For any GPU and shape: bf16 holds every FP8 value."""
    (m, n), product = output.shape, p.empty(output.shape, dtypes.float32)
    gemm(p, product, mat_a.to(dtypes.bfloat16), mat_b.to(dtypes.bfloat16))
    scales = _spread(scale_a, (m, 1)), _spread(scale_b, (1, n))
    Epilogue(None, *scales, bias=bias, activation=activation).apply(p, output, product)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    mat_a: Value,
    mat_b: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None,
    activation: str | None,
) -> dict[str, Value]:
    """That of the same product in float32."""
    a, b, grad = (x.to(dtypes.float32) for x in (mat_a, mat_b, grad))
    sa, sb = (s.reshape() if s.size == 1 else s for s in (scale_a, scale_b))
    if activation:
        y = (a * sa) @ (b * sb)
        grad = before_activation(ops, grad, activation, y + bias if bias else y)
    found = {"bias": grad}
    if "scale_a" in needs:
        found["scale_a"] = (grad @ (b * sb).mT * a).sum_to(sa.shape).reshape(*scale_a.shape)
    if "scale_b" in needs:
        found["scale_b"] = ((a * sa).mT @ grad * b).sum_to(sb.shape).reshape(*scale_b.shape)
    return found
