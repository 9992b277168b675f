"""linalg_lstsq."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg import pseudoinverse, svd
from baracuda_core.families.linalg.matrices import (
    holds_vectors,
    sides,
    solution_shape,
    without_tf32,
)
from baracuda_core.families.linalg.status import require_nonzero_diagonal
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")
_DEFICIENT = "'A' does not have full rank (element {0} of R's diagonal is 0); use driver='gelsd'"


def _driver(driver: str | None, rcond: float | None) -> str:
    if driver is None:
        return "gels" if rcond is None else "gelsy"
    checks.one_of(_DRIVERS, driver=driver.lower())
    return driver.lower()


def _relative_limit(A: Spec, rcond: float | None) -> float | None:
    """As in LAPACK, a negative `rcond` means the machine's precision."""
    return A.dtype.eps if rcond is not None and rcond < 0 else rcond


def infer(A: Spec, B: Spec, rcond: float | None, driver: str | None) -> tuple[Spec, ...]:
    (_, m, n), vectors, driver = sides(A), holds_vectors(A, B), _driver(driver, rcond)
    *batch, _, k = solution_shape(A, Spec((*B.shape, 1), B.dtype) if vectors else B, True)
    return (
        Spec((*batch, n) if vectors else (*batch, n, k), A.dtype),
        Spec((*batch, k) if m > n and driver != "gelsy" else (0,), A.dtype.real),
        Spec(A.shape[:-2] if driver != "gels" else (0,), dtypes.int64),
        Spec((*A.shape[:-2], min(m, n)) if driver in ("gelsd", "gelss") else (0,), A.dtype.real),
    )


def _sum_squares(p: Builder, residuals: Ref, term: str, **operands: Ref) -> None:
    exact = {name: Exact(ref) for name, ref in operands.items()}
    reduce(
        p, SUM, f"r = {term}; real(r * conj(r))", [-2], residuals, None, residuals.dtype, **exact
    )


def _by_qr(p: Builder, A: Ref, B: Ref, X: Ref, residuals: Ref) -> None:
    """A tall A = Q R gives X = R^-1 Q^H B, and the residuals in the rest of Q^H B. A wide
    A^H = Q R gives the shortest X, Q R^-H B."""
    (_, m, n), batch = sides(A), X.shape[:-2]
    packed, tau = p.ops.geqrf(A if m >= n else A.mH)
    R = packed.narrow(-2, 0, min(m, n))
    require_nonzero_diagonal(p, R, _DEFICIENT)
    reflectors = (
        packed.broadcast_to(batch + packed.shape[-2:]),
        tau.broadcast_to((*batch, min(m, n))),
    )
    if m >= n:
        rotated = p.ops.ormqr(*reflectors, B.broadcast_to(batch + B.shape[-2:]), True, True)
        p.ops.linalg_solve_triangular(R, rotated.narrow(-2, 0, n), upper=True, out=X)
        _sum_squares(p, residuals, "rest", rest=rotated.narrow(-2, n, m - n))
    else:
        padded = p.zeros(X.shape, X.dtype)
        p.ops.linalg_solve_triangular(R.mH, B, upper=False, out=padded.narrow(-2, 0, m))
        p.ops.ormqr(*reflectors, padded, out=X)


def _by_svd(p: Builder, A: Ref, B: Ref, rtol: float | None, X: Ref, rank: Ref, values: Ref) -> None:
    U, S, Vh = p.ops.linalg_svd(A, False)
    limit = pseudoinverse.threshold(p, A, S, None, rtol)
    p.ops.matmul(pseudoinverse.divided(p, Vh.mH, S, limit), U.mH @ B, out=X)
    pseudoinverse.count_above(p, S, limit, rank)
    if values.size:
        p.copy(values, S)


def plan(
    p: Builder, A: Ref, B: Ref, rcond: float | None, driver: str | None, outputs: list[Ref]
) -> None:
    X, residuals, rank, values = outputs
    if holds_vectors(A, B):
        B, X = B.unsqueeze(-1), X.unsqueeze(-1)
    with without_tf32(p):
        if not A.size:
            p.clear(X)
            p.clear(rank)
            _sum_squares(p, residuals, "b", b=B.broadcast_to(X.shape[:-2] + B.shape[-2:]))
        elif _driver(driver, rcond) == "gels":
            _by_qr(p, A, B, X, residuals)
        else:
            _by_svd(p, A, B, _relative_limit(A, rcond), X, rank, values)
            if residuals.size:
                _sum_squares(p, residuals, "y - b", y=A @ X, b=B)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    grad_residuals: Value,
    grad_singular_values: Value,
    A: Value,
    B: Value,
    rcond: float | None,
    solution: Value,
) -> dict[str, Any]:
    vectors, X = holds_vectors(A, B), solution
    if vectors:
        grad, B, X = (x.unsqueeze(-1) for x in (grad, B, X))
    inverse = ops.linalg_pinv(A, rtol=_relative_limit(A, rcond))
    grad_A, grad_B = None, inverse.mH @ grad
    if "A" in needs:
        grad_A = pseudoinverse.gradient(grad @ B.mH, A, inverse)
    if grad_residuals.size:  # they are least at X, so a move of X does not change them
        weighted = (A @ X - B) * (grad_residuals.unsqueeze(-2) * 2)
        grad_A, grad_B = grad_A and grad_A + weighted @ X.mH, grad_B - weighted
    if grad_A and grad_singular_values.size:
        U, _, Vh = ops.linalg_svd(A, False)
        grad_A = grad_A.sum_to(A.shape) + svd.values_gradient(grad_singular_values, U, Vh)
    return {"A": grad_A, "B": grad_B.squeeze(-1) if vectors else grad_B}
