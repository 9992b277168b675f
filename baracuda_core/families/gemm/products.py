"""matmul, mm and bmm, and their forms that accumulate."""

from math import prod
from typing import Any, TypeVar

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.catalog.signature import constant
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import Epilogue, Scalar
from baracuda_core.families.gemm.planner import gemm_by

V = TypeVar("V", bound=Value)


def rows(x: V) -> V:
    return x.reshape(prod(x.shape[:-1]), x.shape[-1])


def product_shape(rank: int, **operands: Spec) -> Shape:
    """Of two operands that have `rank` axes each, and do not broadcast."""
    checks.rank(rank, **operands)
    (_, a), (name, b) = operands.items()
    checks.shape((*a.shape[:-2], a.shape[-1], "N"), **{name: b})
    return (*a.shape[:-1], b.shape[-1])


def infer_matmul(input: Spec, other: Spec) -> Spec:
    checks.dtype(input.dtype, other=other)
    checks.min_rank(1, input=input, other=other)
    depth = input.shape[-1]
    checks.shape((depth,) if other.ndim == 1 else (..., depth, "N"), other=other)
    batch = geometry.broadcast_shapes(input=input.shape[:-2], other=other.shape[:-2])
    return Spec((*batch, *input.shape[-2:-1], *other.shape[1:][-1:]), input.dtype)


def plan_matmul(p: Builder, sku: Sku, input: Ref, other: Ref, output: Ref) -> None:
    a = input if input.ndim > 1 else input.unsqueeze(0)
    b = other if other.ndim > 1 else other.unsqueeze(1)
    tall = prod(a.shape[:-1]), a.shape[-1]
    if prod(b.shape[:-2]) == 1 and geometry.reshaped_strides(a.shape, a.strides, tall):
        a, b = a.reshape(1, *tall), b.reshape(*b.shape[-2:])  # one product is faster than a batch
    else:
        batch = geometry.broadcast_shapes(a=a.shape[:-2], b=b.shape[:-2])
        a, b = (
            x.broadcast_to(batch + x.shape[-2:]).reshape(prod(batch), *x.shape[-2:]) for x in (a, b)
        )
    gemm_by(p, sku, output.reshape(*a.shape[:2], b.shape[-1]), a, b)


def matmul_gradient(needs: set[str], grad: Value, input: Value, other: Value) -> dict[str, Value]:
    a, b = input, other
    if other.ndim == 1:
        b, grad = b.unsqueeze(1), grad.unsqueeze(-1)
    if input.ndim == 1:
        a, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    found = {}
    if "input" in needs and a.ndim == 2 < b.ndim:
        # One product over the batch too, so that no matrix's share is rounded before the sum.
        found["input"] = (rows(grad.mT).mT @ rows(b.mH)).reshape(*input.shape)
    elif "input" in needs:
        found["input"] = (grad @ b.mH).sum_to(a.shape).reshape(*input.shape)
    if "other" in needs:
        is_one = prod(b.shape[:-2]) == 1
        product = rows(a).mH @ rows(grad) if is_one else (a.mH @ grad).sum_to(b.shape)
        found["other"] = product.reshape(*other.shape)
    return found


def infer_accumulated(
    arguments: dict[str, Any],
    input: Spec,
    out_dtype: DType | None,
    alpha: Spec | Number | None = None,
    beta: Spec | Number | None = None,
    *,
    factors: list[str],
    rank: int,
) -> Spec:
    """`factors` are the two that are multiplied, which PyTorch names differently in each op."""
    first, named = arguments[factors[0]], {name: arguments[name] for name in factors}
    checks.dtype(first.dtype, **named)
    result = Spec(product_shape(rank, **named), out_dtype or first.dtype)
    checks.dtype(first.dtype, first.dtype.wide, out_dtype=out_dtype)
    if first.dtype.kind != "complex":
        checks.real(alpha=alpha, beta=beta)
    if beta:
        checks.dtype(first.dtype, result.dtype, input=input)
        checks.broadcasts(result.shape, input=input)
    return result


def plan_accumulated(
    p: Builder,
    sku: Sku,
    arguments: dict[str, Any],
    input: Ref,
    output: Ref,
    alpha: Scalar | None = None,
    beta: Scalar | None = None,
    *,
    factors: list[str],
) -> None:
    a, b = (arguments[name] for name in factors)
    epilogue = Epilogue(alpha=alpha, beta=beta, addend=input if beta else None)
    gemm_by(p, sku, output, a, b, epilogue)


def addbmm(ops: Ops, input: Value, batch1: Value, batch2: Value, beta: Any, alpha: Any) -> Any:
    """One product, whose depth runs through the batch."""
    checks.dtype(batch1.dtype, batch2=batch2)
    product_shape(3, batch1=batch1, batch2=batch2)
    return ops.addmm(input, rows(batch1.mT).mT, rows(batch2), beta=beta, alpha=alpha)


def _times_conjugate(x: Value, factor: Any) -> Value:
    if isinstance(factor, Value):
        return x * factor.conj()
    if type(factor) in (int, float) and factor == 1:
        return x
    is_real = constant(factor).dtype.kind != "complex"
    made: Value = x * factor if is_real else x.ops.map("x * conj(y)", x.dtype, x=x, y=factor)
    return made


def _factor_gradients(
    needs: set[str], grad: Value, alpha: Any, **factors: Value
) -> dict[str, Value]:
    (first, a), (second, b) = factors.items()
    grad, found = grad.to(a.dtype), {}
    if first in needs:
        found[first] = _times_conjugate(grad @ b.mH, alpha)
    if second in needs:
        found[second] = _times_conjugate(a.mH @ grad, alpha)
    return found


def bmm_gradient(needs: set[str], grad: Value, input: Value, mat2: Value) -> dict[str, Value]:
    return _factor_gradients(needs, grad, 1, input=input, mat2=mat2)


def _accumulated_gradients(
    needs: set[str], grad: Value, input: Value, alpha: Any, beta: Any, **factors: Value
) -> dict[str, Value]:
    found, wide = _factor_gradients(needs, grad, alpha, **factors), grad.dtype.wide
    if "input" in needs:
        found["input"] = _times_conjugate(grad, beta)
    if "beta" in needs:
        found["beta"] = _times_conjugate(grad.to(wide), input)
    if "alpha" in needs:
        a, b = (factor.to(wide) for factor in factors.values())
        found["alpha"] = _times_conjugate(grad, a @ b)
    return found


def addmm_gradient(
    needs: set[str], grad: Value, input: Value, mat1: Value, mat2: Value, alpha: Any, beta: Any
) -> dict[str, Value]:
    return _accumulated_gradients(needs, grad, input, alpha, beta, mat1=mat1, mat2=mat2)


def baddbmm_gradient(
    needs: set[str], grad: Value, input: Value, batch1: Value, batch2: Value, alpha: Any, beta: Any
) -> dict[str, Value]:
    return _accumulated_gradients(needs, grad, input, alpha, beta, batch1=batch1, batch2=batch2)
