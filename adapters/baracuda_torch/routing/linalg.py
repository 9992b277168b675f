"""aten's factorisations. They report a failure in `info`, for their caller to raise."""

from typing import Any

from baracuda_core.base.dtypes import int32
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    decline_if,
    dense,
    filled,
    in_order,
    results,
    translates,
)


def _by_columns(x: Value) -> Value:
    """As LAPACK leaves a matrix."""
    return in_order(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _check(A: Value, check_errors: bool = False, square: bool = True) -> None:
    decline_if(check_errors or A.ndim < 2 or not A.size or (square and A.shape[-1] != A.shape[-2]))
    decline_if(not A.dtype.inexact or A.dtype.wide is not A.dtype)


@translates("linalg_lu_factor_ex")
def _lu(ops: Ops, A: Value, pivot: bool = True, check_errors: bool = False) -> Any:
    _check(A, check_errors, square=False)
    LU, pivots, info = ops.getrf(A, pivot)
    return _by_columns(LU), pivots, info


@translates("lu_unpack")
def _lu_unpack(
    ops: Ops, LU_data: Value, LU_pivots: Value, unpack_data: bool, unpack_pivots: bool
) -> Any:
    _check(LU_data, square=False)
    *batch, m, n = LU_data.shape
    k, eye = min(m, n), ops.eye(m, dtype=LU_data.dtype, device=LU_data.device)
    P, L, U = (filled(LU_data, [0]) for _ in range(3))
    if unpack_pivots:
        decline_if(LU_pivots.dtype is not int32 or LU_pivots.shape != (*batch, k))
        P = ops.swap_rows(eye.broadcast_to((*batch, m, m)), LU_pivots, True)
    if unpack_data:
        L = ops.tril(LU_data.narrow(-1, 0, k), -1) + eye.narrow(1, 0, k)
        U = ops.triu(LU_data.narrow(-2, 0, k))
    return dense(P), dense(L), dense(U)


@translates("linalg_cholesky_ex")
def _cholesky(ops: Ops, self: Value, upper: bool, check_errors: bool) -> Any:
    _check(self, check_errors)
    factor, info = ops.potrf(self.mH if upper else self)
    # Not every potrf reports a NaN pivot.
    failed = ops.isnan(ops.diagonal(factor, 0, -2, -1))
    values = {
        "info": info,
        "failed": ops.any(failed, -1),
        "first": ops.argmax(failed.to(int32), -1),
    }
    info = ops.map("first + 1 if failed and info == 0 else info", int32, **values)
    return _by_columns(ops.tril(factor).mH if upper else ops.tril(factor)), info


def _solved(ops: Ops, A: Value, B: Value, left: bool = True) -> tuple[Value, ...]:
    LU, pivots, info = _lu(ops, A)
    return _by_columns(ops.solve_factored(A, LU, pivots, B, left)), LU, pivots, info


@translates("_linalg_solve_ex")
def _solve(ops: Ops, A: Value, B: Value, left: bool, check_errors: bool) -> Any:
    _check(A, check_errors)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    decline_if(not B.size or not B.ndim or B.dtype is not A.dtype or (vectors and not left))
    X, *rest = _solved(ops, A, B.unsqueeze(-1) if vectors else B, left)
    return X.squeeze(-1) if vectors else X, *rest


@translates("linalg_inv_ex")
def _inverse(ops: Ops, A: Value, check_errors: bool) -> Any:
    _check(A, check_errors)
    identity = ops.eye(A.shape[-1], dtype=A.dtype, device=A.device).broadcast_to(A.shape)
    inverse, *_, info = _solved(ops, A, identity)
    return inverse, info


@translates("linalg_lu_solve")
def _lu_solve(ops: Ops, LU: Value, pivots: Value, B: Value, left: bool, adjoint: bool) -> Value:
    """X with A^H X = B is the adjoint of Y with Y A = B^H."""
    _check(LU)
    decline_if(B.ndim < 2 or not B.size or B.dtype is not LU.dtype or pivots.dtype is not int32)
    decline_if(pivots.shape != LU.shape[:-1] or B.shape[-2 if left else -1] != LU.shape[-1])
    X = ops.solve_factored(LU, LU, pivots, B.mH if adjoint else B, left != adjoint)
    return (_by_columns if left else dense)(X.mH if adjoint else X)


@translates("cholesky_solve")
def _cholesky_solve(ops: Ops, self: Value, input2: Value, upper: bool) -> Value:
    _check(input2)
    lower = input2.mH if upper else input2
    half = ops.linalg_solve_triangular(lower, self, upper=False)
    return _by_columns(ops.linalg_solve_triangular(lower.mH, half, upper=True))


def _determinant(name: str) -> None:
    @translates(f"_{name}")
    def forward(ops: Ops, A: Value) -> Any:
        """Autograd expects the factors of a contiguous real matrix to be of its transpose."""
        _check(A)
        transposes = A.is_contiguous and A.dtype.kind == "float"
        *made, LU, pivots = results(ops, name, A.mT if transposes else A)
        return *made, _by_columns(LU), pivots


_determinant("linalg_det")
_determinant("linalg_slogdet")


@translates("_linalg_svd")
def _svd(ops: Ops, A: Value, full_matrices: bool, compute_uv: bool, driver: str | None) -> Any:
    _check(A, square=False)
    if not compute_uv:
        return filled(A, [0]), ops.linalg_svdvals(A, driver=driver), filled(A, [0])
    U, S, Vh = ops.linalg_svd(A, full_matrices, driver=driver)
    return _by_columns(U), S, _by_columns(Vh) if A.device == "cpu" else dense(Vh)


@translates("_linalg_eigh")
def _eigh(ops: Ops, A: Value, UPLO: str, compute_v: bool) -> Any:
    if not compute_v:
        return ops.linalg_eigvalsh(A, UPLO), filled(A, [0])
    values, vectors = ops.linalg_eigh(A, UPLO)
    return values, _by_columns(vectors)


@translates("linalg_householder_product")
def _householder_product(ops: Ops, input: Value, tau: Value) -> Value:
    return _by_columns(ops.linalg_householder_product(input, tau))


@translates("ormqr")
def _ormqr(ops: Ops, **given: Any) -> Value:
    return _by_columns(ops.ormqr(*given.values()))


@translates("linalg_lstsq")
def _lstsq(ops: Ops, self: Value, b: Value, **options: Any) -> Any:
    return (*ops.linalg_lstsq(self, b, **options),)
