"""What each primitive gives, and its twin on the host: SciPy's LAPACK, a matrix at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import column_major, sides, square
from baracuda_core.ir.functions import Array


def _routine(name: str, like: Array) -> Any:
    import scipy.linalg

    find = scipy.linalg.get_blas_funcs if name == "trsm" else scipy.linalg.get_lapack_funcs
    return find(name, dtype=like.dtype)


def _each(function: Callable[..., Sequence[Any]], specs: Sequence[Spec], *operands: Array) -> Any:
    """The results of `function` on each matrix."""
    batch = operands[0].shape[:-2]
    results = [np.zeros(spec.shape, spec.dtype.numpy) for spec in specs]
    for at in np.ndindex(batch) if operands[0].size else ():
        for result, made in zip(results, function(*(operand[at] for operand in operands))):
            if result.size:
                result[at] = made
    return results


def infer_potrf(A: Spec) -> tuple[Spec, ...]:
    return column_major(A.shape, A.dtype), Spec(square(A)[0], dtypes.int32)


def potrf(A: Array, specs: list[Spec]) -> Any:
    routine = _routine("potrf", A)
    return _each(lambda a: routine(a, lower=True), specs, A)


def infer_getrf(A: Spec) -> tuple[Spec, ...]:
    batch, m, n = sides(A)
    pivots = Spec((*batch, min(m, n)), dtypes.int32)
    return column_major(A.shape, A.dtype), pivots, Spec(batch, dtypes.int32)


def _eliminated(a: Array) -> tuple[Array, Array, int]:
    """LAPACK has no LU without pivoting."""
    lu, steps = a.copy(), np.arange(1, min(a.shape) + 1)
    for k in steps - 1:
        if lu[k, k] == 0:
            return lu, steps, k + 1
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu, steps, 0


def getrf(A: Array, pivot: bool, specs: list[Spec]) -> Any:
    LU, pivots, status = _each(_routine("getrf", A) if pivot else _eliminated, specs, A)
    return LU, pivots + pivot, status  # SciPy counts rows from 0


def infer_sytrf(A: Spec) -> tuple[Spec, ...]:
    square(A)
    return infer_getrf(A)


def sytrf(A: Array, hermitian: bool, specs: list[Spec]) -> Any:
    routine = _routine("hetrf" if hermitian and A.dtype.kind == "c" else "sytrf", A)
    return _each(lambda a: routine(a, lower=True, lwork=64 * len(a)), specs, A)


def trsm(
    A: Array, B: Array, upper: bool, left: bool, unitriangular: bool, specs: list[Spec]
) -> Any:
    routine, batch = _routine("trsm", A), specs[0].shape[:-2]

    def one(b: Array, a: Array) -> list[Array]:
        return [routine(1, a, b, side=not left, lower=not upper, diag=unitriangular)]

    return _each(one, specs, *(np.broadcast_to(x, batch + x.shape[-2:]) for x in (B, A)))[0]


def infer_geqrf(input: Spec) -> tuple[Spec, ...]:
    batch, m, n = sides(input, "input")
    return column_major(input.shape, input.dtype), Spec((*batch, min(m, n)), input.dtype)


def geqrf(input: Array, specs: list[Spec]) -> Any:
    routine, room = _routine("geqrf", input), 64 * input.shape[-1]  # enough for the blocked method
    return _each(lambda a: routine(a, lwork=room), specs, input)


def infer_gesvd(A: Spec, vectors: str) -> tuple[Spec, ...]:
    batch, m, n = sides(A)
    require(m >= n > 0, "'A' needs a column, and at least as many rows as columns")
    shapes = {"none": (0, 0), "reduced": (n, n), "full": (m, n)}
    checks.one_of(shapes, vectors=vectors)
    left, right = shapes[vectors]
    return (
        column_major((*batch, m, left), A.dtype),
        Spec((*batch, n), A.dtype.real),
        column_major((*batch, right, n), A.dtype),
        Spec(batch, dtypes.int32),
    )


def gesvd(A: Array, vectors: str, jacobi: bool, specs: list[Spec]) -> Any:
    routine = _routine("gesdd" if jacobi else "gesvd", A)
    options = {"compute_uv": vectors != "none", "full_matrices": vectors == "full"}
    return _each(lambda a: routine(a, **options), specs, A)


def _infer_eigen(A: Spec, values: dtypes.DType) -> tuple[Spec, ...]:
    batch, n = square(A)
    require(n, "'A' needs at least one row")
    return Spec((*batch, n), values), column_major(A.shape, A.dtype), Spec(batch, dtypes.int32)


def infer_heevd(A: Spec) -> tuple[Spec, ...]:
    return _infer_eigen(A, A.dtype.real)


def heevd(A: Array, vectors: bool, specs: list[Spec]) -> Any:
    routine = _routine("heevd" if A.dtype.kind == "c" else "syevd", A)
    return _each(lambda a: routine(a, compute_v=vectors, lower=True), specs, A)


def infer_geev(A: Spec, vectors: bool) -> tuple[Spec, ...]:
    w, V, status = _infer_eigen(A, A.dtype.complex)
    return w, V if vectors else Spec((0,), A.dtype), status


def geev(A: Array, vectors: bool, specs: list[Spec]) -> Any:
    routine = _routine("geev", A)

    def one(a: Array) -> tuple[Any, ...]:
        *w, _, V, status = routine(a, compute_vl=False, compute_vr=vectors, lwork=64 * len(a))
        return w[0] + 1j * w[1] if len(w) == 2 else w[0], V, status

    return _each(one, specs, A)


def infer_squared(A: Spec, times: Spec) -> Spec:
    matches = times.shape == square(A)[0] and times.dtype is dtypes.int32
    require(matches, "'times' must hold an int32 for each matrix")
    return Spec(A.shape, A.dtype)


def square_repeatedly(A: Array, times: Array) -> Array:
    powers = A.copy()
    for done in range(times.max()):
        chosen = powers[times > done]
        powers[times > done] = chosen @ chosen
    return powers
