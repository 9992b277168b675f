"""Square systems: linalg_solve_triangular, linalg_solve and linalg_inv."""

from collections.abc import Callable
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg import lu
from baracuda_core.families.linalg.matrices import (
    column_major,
    holds_vectors,
    identity,
    solution_shape,
    square,
)
from baracuda_core.families.linalg.status import raise_for


def _gradients(
    needs: set[str], by_adjoint: Callable[[Value], Any], grad: Value, X: Value, left: bool
) -> dict[str, Any]:
    """Of X = A^-1 B, or B A^-1. `by_adjoint` solves the same system with A^H."""
    grad_B = by_adjoint(grad)
    if "A" not in needs:
        return {"B": grad_B}
    return {"A": -(grad_B @ X.mH if left else X.mH @ grad_B), "B": grad_B}


def infer_triangular(A: Spec, B: Spec, left: bool) -> Spec:
    square(A)
    shape = solution_shape(A, B, left)
    return column_major(shape, A.dtype) if B.strides[-2] == 1 else Spec(shape, A.dtype)


def triangular_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    A: Value,
    output: Value,
    upper: bool,
    left: bool,
    unitriangular: bool,
) -> dict[str, Any]:
    def by_adjoint(x: Value) -> Any:
        options = {"upper": not upper, "left": left, "unitriangular": unitriangular}
        return ops.linalg_solve_triangular(A.mH, x, **options)

    found = _gradients(needs, by_adjoint, grad, output, left)
    if "A" in found:
        skipped = int(unitriangular)
        found["A"] = ops.triu(found["A"], skipped) if upper else ops.tril(found["A"], -skipped)
    return found


def infer_factored(A: Spec, LU: Spec, B: Spec, left: bool) -> Spec:
    square(A)
    checks.shape(A.shape, LU=LU)
    shape = solution_shape(A, B, left)
    return column_major(shape, A.dtype) if left else Spec(shape, A.dtype)


def plan_factored(p: Builder, LU: Ref, pivots: Ref, B: Ref, left: bool, output: Ref) -> None:
    """A = P L U, so A^-1 B = U^-1 L^-1 P^T B and (B A^-1)^T = P L^-T U^-T B^T."""
    solve = p.ops.linalg_solve_triangular
    if left:
        p.ops.swap_rows(B, pivots, out=output)
        solve(LU, output, upper=False, unitriangular=True, out=output)
        solve(LU, output, upper=True, out=output)
    else:
        x = solve(LU.mT, B.mT, upper=False)
        solve(LU.mT, x, upper=True, unitriangular=True, out=x)
        p.ops.swap_rows(x, pivots, True, out=output.mT)


def factored_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    A: Value,
    LU: Value,
    pivots: Value,
    output: Value,
    left: bool,
) -> dict[str, Any]:
    def by_adjoint(x: Value) -> Any:
        return ops.solve_factored(A, LU, pivots, x.mH, not left).mH

    return _gradients(needs, by_adjoint, grad, output, left)


def infer(A: Spec, B: Spec, left: bool) -> tuple[Spec, ...]:
    square(A)
    if not holds_vectors(A, B):
        return infer_factored(A, A, B, left), *lu.infer(A)
    require(left, "'B' holds vectors, which left=False does not take; pass rows of shape (1, n)")
    shape = solution_shape(A, Spec((*B.shape, 1), B.dtype), left)
    return Spec(shape[:-1], A.dtype), *lu.infer(A)


def plan(
    p: Builder, A: Ref, B: Ref, left: bool, output: Ref, LU: Ref | None, pivots: Ref | None
) -> None:
    if holds_vectors(A, B):
        B, output = B.unsqueeze(-1), output.unsqueeze(-1)
    LU, pivots, status = lu.factored(p, A, LU, pivots)
    raise_for(p, status, lu.SINGULAR)
    p.ops.solve_factored(A, LU, pivots, B, left, out=output)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    A: Value,
    B_spec: Spec,
    left: bool,
    output: Value,
    LU: Value,
    pivots: Value,
) -> dict[str, Any]:
    if not holds_vectors(A, B_spec):
        return factored_gradient(ops, needs, grad, A, LU, pivots, output, left)
    grad, output = grad.unsqueeze(-1), output.unsqueeze(-1)
    found = factored_gradient(ops, needs, grad, A, LU, pivots, output, left)
    return {**found, "B": found["B"].squeeze(-1)}


def infer_inverse(A: Spec) -> Spec:
    square(A)
    return column_major(A.shape, A.dtype)


def plan_inverse(p: Builder, A: Ref, output: Ref) -> None:
    eye = identity(p.ops, A, A.shape[-1]).mT.broadcast_to(A.shape)
    p.ops.linalg_solve(A, eye, out=output)


def inverse_gradient(grad: Value, output: Value) -> Value:
    adjoint = output.mH
    return -(adjoint @ grad @ adjoint)
