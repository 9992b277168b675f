"""The backward passes of prod, cumprod, logcumsumexp and det."""

from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_core.families.factors import Factors
from baracuda_core.families.linalg.matrices import identity


def product(ops: Ops, grad: Value, input: Value) -> Any:
    own = Factors.of(ops, input)
    sums = (x.sum_to(grad.shape) for x in own[1:])
    return own.gradient(ops, grad, Factors(ops.prod_to_size(own.nonzero, grad.shape), *sums))


def running_product(ops: Ops, grad: Value, input: Value, dim: int, reverse: bool) -> Any:
    factors, zeros, flags = Factors.of(ops, input)
    formula = """
t = g * conj(product)
nothing = cast(0)
(
    t if count == 0 else t * conj(zeros) if count == 1 else nothing,
    t if count == 1 else t * conj(zeros) if count == 2 else nothing,
    t if count == 2 else nothing,
)"""
    running = {
        "product": ops.cumprod(factors, dim, reverse=reverse),
        "zeros": ops.cumsum(zeros, dim, reverse=reverse),
        "count": ops.cumsum(flags, dim, reverse=reverse),
    }
    terms = ops.map(formula, [factors.dtype] * 3, g=grad, **running)
    a, b, c = (ops.cumsum(term, dim, reverse=not reverse) for term in terms)
    formula = "b - c * conj(x) if x == 0 else a / conj(x)"
    return ops.map(formula, input.dtype, a=a, b=b, c=c, x=input)


def running_exponential(
    ops: Ops, grad: Value, arguments: dict[str, Any], input: Value, dim: int, reverse: bool
) -> dict[str, Value]:
    """With u the new cotangent, t[j] = sum(u[i] * exp(x[i] - y[j]) for i <= j).

    Those weights add up to 1, so u may be shifted to where it has a logarithm.
    """
    wide = input.dtype.wide
    g, x, u = arguments["grad"].to(wide), input.to(wide), grad.to(wide)
    largest = ops.amax(ops.abs(u), dim, True) if u.size else ops.abs(u)
    shift = ops.map("exp2(ceil(log2(m)) + 1) if m > 0 else 1.0", wide.real, m=largest)
    weighted = ops.map("x + log(u + shift)", wide, x=x, u=u, shift=shift)
    a, y = (ops.logcumsumexp(term, dim, reverse=reverse) for term in (weighted, x))
    t = ops.map("exp(a - y) - shift", wide, a=a, y=y, shift=shift)
    first, second = (ops.logcumsumexp_backward(v, x, dim, reverse) for v in (g, g * t.conj()))
    return {"grad": t, "input": u.conj() * first - second}


def adjugate(ops: Ops, A: Value, LU: Value, pivots: Value) -> Any:
    inverse = ops.solve_factored(A, LU, pivots, identity(ops, A, A.shape[-1]))
    return ops.linalg_det(A).reshape(*A.shape[:-2], 1, 1) * inverse
