"""linalg_cholesky, and what its factor solves."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import (
    column_major,
    diagonal,
    grid,
    identity,
    solution_shape,
    square,
    without_tf32,
)
from baracuda_core.families.linalg.status import deliver, raise_for, require_nonzero_diagonal
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import MIN
from baracuda_core.schedules.formulas import elementwise, reduce


def infer(A: Spec, upper: bool) -> Spec:
    square(A)
    return Spec(A.shape, A.dtype) if upper else column_major(A.shape, A.dtype)


def infer_with_info(A: Spec, upper: bool) -> tuple[Spec, Spec]:
    return infer(A, upper), Spec(A.shape[:-2], dtypes.int32)


def plan(
    p: Builder, A: Ref, upper: bool, L: Ref, info: Ref | None = None, check_errors: bool = True
) -> None:
    if info and not A.size:
        p.clear(info)
        return
    if upper:  # A = U^H U is A^T = U^T (U^T)^H
        A, L = A.mT, L.mT
    factor, reported = p.ops.potrf(A)
    # Not every potrf reports a NaN pivot, so the diagonal has the last word.
    pivots, status = diagonal(factor), info if info and not check_errors else p.empty_like(reported)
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
    if check_errors:
        raise_for(p, status, "'A' is not positive-definite: its leading minor of order {0} is not")
    elementwise(p, "x if i >= j else 0", L, x=factor, **grid(A))
    if info:
        deliver(p, [info], [status])


def gradient(ops: Ops, grad: Value, L: Value, upper: bool) -> Any:
    """L^-H H L^-1, where H mirrors the lower triangle of L^H grad / 2."""
    L, adjoint, grad = (L.mH, L, grad.mH) if upper else (L, L.mH, grad)
    product = adjoint @ grad
    H = (ops.tril(product) + ops.tril(product, -1).mH) * 0.5
    half = ops.linalg_solve_triangular(adjoint, H, upper=True)
    return ops.linalg_solve_triangular(L, half, upper=False, left=False)


def _factor_gradient(ops: Ops, grad: Value, factor: Value, upper: bool) -> Any:
    """From that of A. As in PyTorch it fills both triangles, though only one is read."""
    unread = ops.tril(factor, -1) if upper else ops.triu(factor, 1)
    formula = "x - noise if isfinite(noise) else 0"
    factor = ops.map(formula, factor.dtype, x=factor, noise=ops.stop_gradient(unread))
    both = grad + grad.mH
    return factor @ both if upper else both @ factor


def infer_solution(input: Spec, input2: Spec) -> Spec:
    checks.dtype(input.dtype, input2=input2)
    side = square(input2, "input2")[1]
    checks.shape((..., side, "columns"), input=input)
    return column_major(solution_shape(input2, input, True), input.dtype)


def plan_solution(p: Builder, input: Ref, input2: Ref, upper: bool, output: Ref) -> None:
    first, second = (input2.mH, input2) if upper else (input2, input2.mH)
    p.ops.linalg_solve_triangular(first, p.copy(output, input), upper=False, out=output)
    p.ops.linalg_solve_triangular(second, output, upper=True, out=output)


def solution_gradient(
    ops: Ops, needs: set[str], grad: Value, input2: Value, upper: bool, output: Value
) -> dict[str, Value]:
    found = {"input": ops.cholesky_solve(grad, input2, upper)}
    if "input2" in needs:
        grad_A = -(found["input"] @ output.mH).sum_to(input2.shape)
        found["input2"] = _factor_gradient(ops, grad_A, input2, upper)
    return found


def infer_inverse(L: Spec) -> Spec:
    square(L, "L")
    return column_major(L.shape, L.dtype)


def plan_inverse(p: Builder, L: Ref, upper: bool, output: Ref) -> None:
    require_nonzero_diagonal(p, L, "'L' is singular: its diagonal element {0} is zero")
    W = p.ops.linalg_solve_triangular(L, identity(p.ops, L, L.shape[-1]).mT, upper=upper)
    with without_tf32(p):  # the transpose of a product is written by rows
        p.ops.matmul(*((W.conj(), W.mT) if upper else (W.mT, W.conj())), out=output.mT)


def inverse_gradient(ops: Ops, grad: Value, L: Value, upper: bool, output: Value) -> Any:
    return _factor_gradient(ops, -(output @ grad @ output), L, upper)
