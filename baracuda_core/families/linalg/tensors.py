"""linalg_tensorinv and linalg_tensorsolve, which take groups of axes as rows and columns."""

from math import prod
from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def _as_square(A: Value, axes: int) -> Value:
    rows, columns = prod(A.shape[:axes]), prod(A.shape[axes:])
    if rows != columns:
        raise checks.bad_shape(
            "A", A, f"have as many elements in its first {axes} axes as after them"
        )
    return A.reshape(rows, columns)


def inverse(ops: Ops, A: Value, ind: int) -> Any:
    checks.positive(ind=ind)
    return ops.linalg_inv(_as_square(A, ind)).reshape(*A.shape[ind:], *A.shape[:ind])


def solution(ops: Ops, A: Value, B: Value, dims: Shape | None) -> Any:
    last = geometry.axes(dims or (), A.ndim, "dims")
    A = A.permute(*(d for d in range(A.ndim) if d not in last), *last)
    matrix = _as_square(A, B.ndim)
    if B.size != matrix.shape[0]:
        raise checks.bad_shape("B", B, f"be {A.shape[: B.ndim]}")
    return ops.linalg_solve(matrix, B.reshape(B.size)).reshape(*A.shape[B.ndim :])
