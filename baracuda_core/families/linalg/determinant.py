"""linalg_det, linalg_slogdet and logdet, from the diagonal of an LU factorisation."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, float64, promote_types
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.linalg import lu
from baracuda_core.families.linalg.matrices import diagonal, grid, identity, square
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import MAX, PROD, SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def _precise(A: Spec) -> DType:
    return promote_types(A.dtype, float64)


def _signed_product(
    p: Builder, term: str, LU: Ref, pivots: Ref, output: Ref, **operands: Any
) -> None:
    """Of `term` over the elements d of U's diagonal. Each row swap changes the sign.

    It is taken in double precision, where partial products of floats seldom leave the range.
    """
    formula, j = f"x = {term}; x if row == j + 1 else -x", Position(pivots.shape, -1)
    operands |= {"d": diagonal(LU), "row": Exact(pivots), "j": j}
    reduce(p, PROD, formula, [-1], output, None, _precise(LU), **operands)


def infer(A: Spec) -> tuple[Spec, ...]:
    return Spec(square(A)[0], A.dtype), *lu.infer(A)


def plan(p: Builder, A: Ref, output: Ref, LU: Ref | None, pivots: Ref | None) -> None:
    """With a zero pivot every term is zero, so that it meets no overflowed product of the rest."""
    LU, pivots, status = lu.factored(p, A, LU, pivots)
    term = "d if singular == 0 else d * 0"
    _signed_product(p, term, LU, pivots, output, singular=Exact(status.unsqueeze(-1)))


def gradient(ops: Ops, grad: Value, A: Value, LU: Value, pivots: Value) -> Any:
    return grad.reshape(*grad.shape, 1, 1) * ops.adjugate(A, LU, pivots).mH


def plan_adjugate(p: Builder, A: Ref, LU: Ref, pivots: Ref, output: Ref) -> None:
    """det(A) A^-1 is a polynomial in U, so a zero pivot may be moved by a rounding error.

    det(A) goes in before the solve, which keeps that in range, or after it if det(A) overflows.
    """
    largest, det = (p.empty((*A.shape[:-2], 1, 1), dtype) for dtype in (A.dtype.real, _precise(A)))
    reduce(p, MAX, "abs(x)", (-2, -1), largest, "value", A.dtype.real, x=Exact(LU))
    regular, limits = p.empty_like(LU), np.finfo(A.dtype.numpy)
    elementwise(
        p,
        "(largest * eps if largest != 0 else tiny) if i == j and x == 0 else x",
        regular,
        x=LU,
        largest=largest,
        eps=float(limits.eps),
        tiny=float(limits.tiny) ** 0.5,
        **grid(A),
    )
    _signed_product(p, "d", regular, pivots, det)
    scaled, huge = p.empty(A.shape, A.dtype), f"abs(det) > {float(limits.max)}"
    elementwise(
        p, f"(1 if {huge} else det) if i == j else 0", scaled, det.dtype, det=det, **grid(A)
    )
    solved = p.ops.solve_factored(A, regular, pivots, scaled)
    elementwise(p, f"x * det if {huge} and x != 0 else x", output, det.dtype, x=solved, det=det)


def infer_logarithm(A: Spec) -> tuple[Spec, ...]:
    sign, *factors = infer(A)
    return sign, Spec(sign.shape, A.dtype.real), *factors


def plan_logarithm(
    p: Builder, A: Ref, sign: Ref, logabsdet: Ref, LU: Ref | None, pivots: Ref | None
) -> None:
    LU, pivots, _ = lu.factored(p, A, LU, pivots)
    _signed_product(
        p, "d if d == 0 else (d / abs(d) if kind == 'complex' else sign(d))", LU, pivots, sign
    )
    reduce(p, SUM, "log(abs(d))", [-1], logabsdet, None, logabsdet.dtype, d=Exact(diagonal(LU)))


def _times_inverse_adjoint(ops: Ops, weight: Value, A: Value, LU: Value, pivots: Value) -> Any:
    inverse = ops.solve_factored(A, LU, pivots, identity(ops, A, A.shape[-1]))
    return weight.reshape(*weight.shape, 1, 1) * inverse.mH


def logarithm_gradient(
    ops: Ops, grad: Value, grad_logabsdet: Value, A: Value, sign: Value, LU: Value, pivots: Value
) -> Any:
    """log det(A) has the gradient A^-H. Its real part is logabsdet, and sign's angle the other."""
    weight = grad_logabsdet
    if A.dtype.kind == "complex":
        formula = "z = grad * conj(phase); weight + z - real(z)"
        weight = ops.map(formula, A.dtype, grad=grad, phase=sign, weight=weight)
    return _times_inverse_adjoint(ops, weight, A, LU, pivots)


def infer_logdet(input: Spec) -> tuple[Spec, ...]:
    square(input, "input")
    return infer(input)


def plan_logdet(p: Builder, input: Ref, output: Ref, LU: Ref | None, pivots: Ref | None) -> None:
    unit, size = p.empty_like(output), p.empty(output.shape, input.dtype.real)
    plan_logarithm(p, input, unit, size, LU, pivots)
    formula = "size + log(unit) if kind == 'complex' else (nan if unit < 0 else size)"
    elementwise(p, formula, output, input.dtype, unit=unit, size=size)


def logdet_gradient(
    ops: Ops, grad: Value, input: Value, output: Value, LU: Value, pivots: Value
) -> Any:
    """The NaN of a negative determinant is a constant."""
    weight = ops.map("0 if isnan(y) else grad", input.dtype, grad=grad, y=output)
    return _times_inverse_adjoint(ops, weight, input, LU, pivots)
