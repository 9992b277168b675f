"""aten's factorisations. They report a failure in `info`, for their caller to raise."""

from typing import Any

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


@translates("linalg_cholesky_ex")
def _cholesky(ops: Ops, self: Value, upper: bool, check_errors: bool) -> Any:
    _check(self, check_errors)
    factor, info = ops.linalg_cholesky_ex(self, upper=upper)
    return _by_columns(factor), info


@translates("_linalg_solve_ex")
def _solve(ops: Ops, A: Value, B: Value, left: bool, check_errors: bool) -> Any:
    _check(A, check_errors)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    decline_if(not B.size or not B.ndim or B.dtype is not A.dtype or (vectors and not left))
    LU, pivots, info = ops.getrf(A)
    X = _by_columns(ops.solve_factored(A, LU, pivots, B.unsqueeze(-1) if vectors else B, left))
    return X.squeeze(-1) if vectors else X, _by_columns(LU), pivots, info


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
