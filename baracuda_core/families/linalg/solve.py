"""Square systems: linalg_solve_triangular, linalg_solve, linalg_lu_solve and linalg_inv."""

from collections.abc import Callable
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import int32
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg import lu
from baracuda_core.families.linalg.matrices import (
    column_major,
    holds_vectors,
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


def _by_factors(
    p: Builder, LU: Ref, pivots: Ref, B: Ref, left: bool, output: Ref, checked: bool
) -> None:
    """A = P L U, so A^-1 B = U^-1 L^-1 P^T B and (B A^-1)^T = P L^-T U^-T B^T."""
    solve = p.ops.linalg_solve_triangular
    if left:
        p.ops.swap_rows(B, pivots, checked=checked, out=output)
        solve(LU, output, upper=False, unitriangular=True, out=output)
        solve(LU, output, upper=True, out=output)
    else:
        x = solve(LU.mT, B.mT, upper=False)
        solve(LU.mT, x, upper=True, unitriangular=True, out=x)
        p.ops.swap_rows(x, pivots, True, checked=checked, out=output.mT)


def plan_factored(p: Builder, LU: Ref, pivots: Ref, B: Ref, left: bool, output: Ref) -> None:
    _by_factors(p, LU, pivots, B, left, output, checked=False)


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


def infer_with_info(A: Spec, B: Spec, left: bool) -> tuple[Spec, ...]:
    result, *factors = infer(A, B, left)
    return result, Spec(A.shape[:-2], int32), *factors


def plan(
    p: Builder,
    A: Ref,
    B: Ref,
    left: bool,
    result: Ref,
    LU: Ref | None,
    pivots: Ref | None,
    info: Ref | None = None,
    check_errors: bool = True,
) -> None:
    if holds_vectors(A, B):
        B, result = B.unsqueeze(-1), result.unsqueeze(-1)
    LU, pivots, status = lu.factored(p, A, LU, pivots)
    if check_errors:
        raise_for(p, status, lu.SINGULAR)
    p.ops.solve_factored(A, LU, pivots, B, left, out=result)
    if info:
        p.copy(info, status)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    A: Value,
    B_spec: Spec,
    left: bool,
    result: Value,
    LU: Value,
    pivots: Value,
) -> dict[str, Any]:
    if not holds_vectors(A, B_spec):
        return factored_gradient(ops, needs, grad, A, LU, pivots, result, left)
    grad, result = grad.unsqueeze(-1), result.unsqueeze(-1)
    found = factored_gradient(ops, needs, grad, A, LU, pivots, result, left)
    return {**found, "B": found["B"].squeeze(-1)}


def infer_inverse(A: Spec) -> Spec:
    square(A)
    return column_major(A.shape, A.dtype)


def infer_inverse_with_info(A: Spec) -> tuple[Spec, Spec]:
    return infer_inverse(A), Spec(A.shape[:-2], int32)


def plan_inverse(
    p: Builder, A: Ref, inverse: Ref, info: Ref | None = None, check_errors: bool = True
) -> None:
    eye = p.ops.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    plan(p, A, eye.mT.broadcast_to(A.shape), True, inverse, None, None, info, check_errors)


def inverse_gradient(grad: Value, inverse: Value) -> Value:
    adjoint = inverse.mH
    return -(adjoint @ grad @ adjoint)


def infer_from_lu(LU: Spec, pivots: Spec, B: Spec, left: bool) -> Spec:
    square(LU, "LU")
    checks.dtype(int32, pivots=pivots)
    checks.shape(LU.shape[:-1], pivots=pivots)
    return infer_factored(LU, LU, B, left)


def plan_from_lu(
    p: Builder, LU: Ref, pivots: Ref, B: Ref, left: bool, adjoint: bool, output: Ref
) -> None:
    """A^H X = B is X^T conj(A) = B^T."""
    if adjoint:
        LU, B, left, output = LU.conj(), B.mT, not left, output.mT
    _by_factors(p, LU, pivots, B, left, output, checked=True)


def from_lu_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    LU: Value,
    pivots: Value,
    left: bool,
    adjoint: bool,
    output: Value,
) -> dict[str, Any]:
    """A = P L U, so with G = P^T grad_A, those of L and U are G U^H and L^H G."""

    def by_adjoint(x: Value) -> Any:
        return ops.linalg_lu_solve(LU, pivots, x, left=left, adjoint=not adjoint)

    found = _gradients({"A"} if "LU" in needs else set(), by_adjoint, grad, output, left)
    if grad_A := found.pop("A", None):
        G = ops.swap_rows((grad_A.mH if adjoint else grad_A).sum_to(LU.shape), pivots)
        lower, upper = G @ ops.triu(LU).mH, G + ops.tril(LU, -1).mH @ G
        found["LU"] = ops.tril(lower, -1) + ops.triu(upper)
    return found
