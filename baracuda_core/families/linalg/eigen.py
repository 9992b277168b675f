"""linalg_eigh and linalg_eig, and their forms that make vectors only for a gradient."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import (
    column_major,
    grid,
    identity,
    square,
    workspace,
)
from baracuda_core.families.linalg.status import (
    NO_CONVERGENCE,
    NOT_FINITE,
    deliver,
    raise_for,
    require_finite,
    unseen,
)
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.ir.reducers import AMAX
from baracuda_core.schedules.formulas import elementwise, reduce

_LOWER = "y = x if i > j else (real(x) if i == j else 0)"


def hermitian_pairs(
    p: Builder, A: Ref, vectors: bool, w: Ref | None = None, V: Ref | None = None
) -> tuple[Ref, Ref]:
    """Eigenvalues and, if asked, eigenvectors, from the lower triangle of A.

    The solver sees zeros for non-finite values, so their report can wait for its own.
    """
    w, V = w or p.empty(A.shape[:-1], A.dtype.real), V or workspace(p, A.shape, A.dtype)
    statuses, values = p.empty((2, *A.shape[:-2]), dtypes.int32), {"x": Exact(A), **grid(A)}
    term = f"{_LOWER}; 0 if isfinite(y) else 1"
    reduce(p, AMAX, term, (-2, -1), statuses.select(0, 0), compute=A.dtype.real, **values)
    elementwise(p, f"{_LOWER}; y if isfinite(y) else 0", V, A.dtype, **values)
    p.ops.heevd(V, vectors, out=[w, V, statuses.select(0, 1)])
    raise_for(p, statuses, NOT_FINITE, NO_CONVERGENCE)
    return w, V


def infer_hermitian(A: Spec, UPLO: str) -> tuple[Spec, Spec]:
    square(A)
    checks.one_of(("L", "U"), UPLO=UPLO.upper())
    return Spec(A.shape[:-1], A.dtype.real), column_major(A.shape, A.dtype)


def plan_hermitian(
    p: Builder, A: Ref, UPLO: str, eigenvalues: Ref, eigenvectors: Ref | None
) -> None:
    lower, results = (
        A if UPLO.upper() == "L" else A.mH,
        [*filter(None, (eigenvalues, eigenvectors))],
    )
    made = hermitian_pairs(p, lower, bool(eigenvectors), *(unseen(p, ref) for ref in results))
    deliver(p, results, made)


def _over_gaps(ops: Ops, turn: str, grad: Value, w: Value, **operands: Value) -> Any:
    """turn / conj(w_j - w_i), with `grad` on the diagonal. No turn gives 0 even with no gap."""
    formula = f"x = {turn}; grad if diagonal else (0 if x == 0 else x / conj(w_j - w_i))"
    values = {"grad": grad.unsqueeze(-2), "w_i": w.unsqueeze(-1), "w_j": w.unsqueeze(-2)}
    dtype, diagonal = operands["moved"].dtype, identity(ops, w, w.shape[-1])
    return ops.map(formula, dtype, **operands, **values, diagonal=diagonal)


def hermitian_gradient(
    ops: Ops, grad: Value, grad_eigenvectors: Value, eigenvalues: Value, eigenvectors: Value
) -> Any:
    V, adjoint = eigenvectors, eigenvectors.mH
    moved = adjoint @ grad_eigenvectors
    skew = "(moved - conj(mirrored)) / 2"
    return V @ _over_gaps(ops, skew, grad, eigenvalues, moved=moved, mirrored=moved.mT) @ adjoint


def hermitian_values_gradient(grad: Value, eigenvectors: Value) -> Value:
    return (eigenvectors * grad.unsqueeze(-2)) @ eigenvectors.mH


def hermitian_vectors_gradient(
    ops: Ops, grad_eigenvectors: Value, eigenvalues: Value, eigenvectors: Value
) -> Any:
    still = ops.zeros_like(eigenvalues)
    return hermitian_gradient(ops, still, grad_eigenvectors, eigenvalues, eigenvectors)


def infer(A: Spec) -> tuple[Spec, Spec]:
    square(A)
    return Spec(A.shape[:-1], A.dtype.complex), column_major(A.shape, A.dtype.complex)


# For a real matrix, a conjugate pair shares two columns: the real part, then the imaginary.
_UNPACKED = """
side = imag(w)
V[j] + 1j * V[j + 1] if side > 0 else (V[j - 1] - 1j * V[j] if side < 0 else V[j])
"""


def plan(p: Builder, A: Ref, eigenvalues: Ref, eigenvectors: Ref | None) -> None:
    require_finite(p, A)
    w, V, status = p.ops.geev(A, bool(eigenvectors))
    raise_for(p, status, NO_CONVERGENCE)
    p.copy(eigenvalues, w)
    if eigenvectors and A.dtype.kind == "complex":
        p.copy(eigenvectors, V)
    elif eigenvectors:
        columns, j = Table(V, -1, p.bad_index("A"), w.dtype), Position(V.shape[-1:])
        elementwise(p, _UNPACKED, eigenvectors, V=columns, w=Exact(w.unsqueeze(-2)), j=j)


def gradient(
    ops: Ops, grad: Value, grad_eigenvectors: Value, eigenvalues: Value, eigenvectors: Value
) -> Any:
    """V^-H M V^H. The vectors keep unit length, so the part of a move along its own is dropped."""
    adjoint = eigenvectors.mH
    moved, overlaps = adjoint @ grad_eigenvectors, adjoint @ eigenvectors
    along = ops.diagonal(moved, 0, -2, -1).unsqueeze(-2)
    operands = {"moved": moved, "overlaps": overlaps, "along": along}
    middle = _over_gaps(ops, "moved - overlaps * real(along)", grad, eigenvalues, **operands)
    return ops.linalg_solve(adjoint, middle @ adjoint)


def values_gradient(ops: Ops, grad: Value, eigenvectors: Value) -> Any:
    adjoint = eigenvectors.mH
    return ops.linalg_solve(adjoint, grad.unsqueeze(-1) * adjoint)


def vectors_gradient(
    ops: Ops, grad_eigenvectors: Value, eigenvalues: Value, eigenvectors: Value
) -> Any:
    return gradient(ops, ops.zeros_like(eigenvalues), grad_eigenvectors, eigenvalues, eigenvectors)
