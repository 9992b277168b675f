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
        return filled(A, [0]), ops.singular_values(A), filled(A, [0])
    U, S, Vh = ops.linalg_svd(A, full_matrices, driver=driver)
    return _by_columns(U), S, _by_columns(Vh) if A.device == "cpu" else dense(Vh)


@translates("_linalg_eigh")
def _eigh(ops: Ops, A: Value, UPLO: str, compute_v: bool) -> Any:
    values, vectors = ops.linalg_eigh(A, UPLO)
    return values, _by_columns(vectors) if compute_v else filled(A, [0])


@translates("linalg_householder_product")
def _householder_product(ops: Ops, input: Value, tau: Value) -> Value:
    return _by_columns(ops.linalg_householder_product(input, tau))


@translates("ormqr")
def _ormqr(ops: Ops, **given: Any) -> Value:
    return _by_columns(ops.ormqr(*given.values()))


@translates("linalg_lstsq")
def _lstsq(ops: Ops, self: Value, b: Value, **options: Any) -> Any:
    return (*ops.linalg_lstsq(self, b, **options),)
