"""linalg_cholesky."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.linalg.matrices import column_major, diagonal, grid, square
from baracuda_core.families.linalg.status import raise_for
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import MIN
from baracuda_core.schedules.formulas import elementwise, reduce


def infer(A: Spec, upper: bool) -> Spec:
    square(A)
    return Spec(A.shape, A.dtype) if upper else column_major(A.shape, A.dtype)


def plan(p: Builder, A: Ref, upper: bool, output: Ref) -> None:
    if upper:  # A = U^H U is A^T = U^T (U^T)^H
        A, output = A.mT, output.mT
    factor, reported = p.ops.potrf(A)
    # Not every potrf reports a NaN pivot, so the diagonal has the last word.
    pivots, status = diagonal(factor), p.empty(reported.shape, dtypes.int32)
    reduce(
        p,
        MIN,
        "reported if reported != 0 else (n + 1 if real(pivot) > 0 else cast(j) + 1)",
        [-1],
        status,
        "0 if value > n else value",
        dtypes.int32,
        reported=reported.unsqueeze(-1),
        pivot=Exact(pivots),
        j=Position(pivots.shape, -1),
        n=A.shape[-1],
    )
    raise_for(p, status, "'A' is not positive-definite: its leading minor of order {0} is not")
    elementwise(p, "x if i >= j else 0", output, x=factor, **grid(A))


def gradient(ops: Ops, grad: Value, output: Value, upper: bool) -> Any:
    """L^-H H L^-1, where H mirrors the lower triangle of L^H grad / 2."""
    L, adjoint, grad = (output.mH, output, grad.mH) if upper else (output, output.mH, grad)
    product = adjoint @ grad
    H = (ops.tril(product) + ops.tril(product, -1).mH) * 0.5
    half = ops.linalg_solve_triangular(adjoint, H, upper=True)
    return ops.linalg_solve_triangular(L, half, upper=False, left=False)
