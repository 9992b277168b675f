"""linalg_lu_factor, and the row swaps that its pivots stand for."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import broadcast_shapes, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.linalg.matrices import column_major, sides, stacked
from baracuda_core.families.linalg.primitives import infer_getrf
from baracuda_core.families.linalg.status import deliver, raise_for, unseen
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

SINGULAR = "'A' is singular: diagonal element {0} of its factor U is zero"
_THREADS = 128


def factored(p: Builder, A: Ref, LU: Ref | None, pivots: Ref | None) -> tuple[Ref, Ref, Ref]:
    """LU, pivots and a status. The first two go to an op's saved results, if it has any."""
    results: tuple[Ref, Ref, Ref] = p.ops.getrf(A, out=[LU, pivots])
    return results


def infer(A: Spec) -> tuple[Spec, ...]:
    return infer_getrf(A)[:2]


def plan(p: Builder, A: Ref, pivot: bool, LU: Ref, pivots: Ref) -> None:
    *made, status = p.ops.getrf(A, pivot, out=[unseen(p, LU), unseen(p, pivots)])
    raise_for(p, status, SINGULAR)
    deliver(p, (LU, pivots), made)


def gradient(ops: Ops, grad: Value, LU: Value, pivots: Value) -> Any:
    """For a square A, P L^-H (tril(L^H grad, -1) + triu(grad U^H)) U^-H.

    The rest of a wide A gives U2 = L^-1 A2, and that of a tall one L2 = A2 U^-1.
    """
    _, m, n = sides(LU)
    k, axis = min(m, n), -1 if n > m else -2

    def split(x: Value) -> tuple[Value, Value]:
        return x.narrow(axis, 0, k), x.narrow(axis, k, max(m, n) - k)

    (head, tail), (grad, grad_tail) = split(LU.conj()), split(grad)
    adjoint, grad_L, grad_U = head.mT, grad, grad

    def by_L(x: Value) -> Any:
        return ops.linalg_solve_triangular(adjoint, x, upper=True, unitriangular=True)

    def by_U(x: Value) -> Any:
        return ops.linalg_solve_triangular(adjoint, x, upper=False, left=False)

    if n > m:
        grad_tail = by_L(grad_tail)
        grad_L = grad - grad_tail @ tail.mT
    elif m > n:
        grad_tail = by_U(grad_tail)
        grad_U = grad - tail.mT @ grad_tail
    lower, upper = grad_L + ops.triu(adjoint, 1) @ grad_L, grad_U @ ops.tril(adjoint)
    whole = by_U(by_L(ops.tril(lower, -1) + ops.triu(upper)))
    return ops.swap_rows(whole if m == n else ops.cat([whole, grad_tail], axis), pivots, True)


def infer_swapped(input: Spec, pivots: Spec) -> Spec:
    batch, m, n = sides(input, "input")
    fits = pivots.ndim and pivots.dtype is dtypes.int32 and pivots.shape[-1] <= m
    require(fits, "'pivots' must be int32, with at most one for each row")
    return column_major(
        (*broadcast_shapes(input=batch, pivots=pivots.shape[:-1]), m, n), input.dtype
    )


def _row_order(pivots: Array, undo: bool, order: Array) -> None:
    """The twin of pivots.cu."""
    (count, rows), steps = order.shape, range(pivots.shape[1])
    order[:], every = np.arange(rows), np.arange(count)
    for k in reversed(steps) if undo else steps:
        other = np.where((pivots[:, k] > 0) & (pivots[:, k] <= rows), pivots[:, k] - 1, k)
        order[every, k], order[every, other] = order[every, other], order[every, k]


def plan_swapped(p: Builder, input: Ref, pivots: Ref, undo: bool, output: Ref) -> None:
    rows, swaps = input.shape[-2], stacked(p.dense(pivots), 1)
    order = p.empty((*pivots.shape[:-1], rows), dtypes.int32)
    if p.on_host:
        p.host(_row_order, swaps, undo, stacked(order, 1))
    else:
        kernel, blocks = Kernel("linalg/pivots.cu", "row_order"), ceil_div(order.size, _THREADS)
        p.launch(kernel, blocks, _THREADS, swaps, *swaps.shape, rows, undo, order)
    source = Table(input.broadcast_to(output.shape), -2, p.bad_index("pivots"))
    elementwise(p, "x[row]", output, x=source, row=Exact(order.unsqueeze(-1)))


def swapped_gradient(ops: Ops, grad: Value, pivots: Value, undo: bool) -> Any:
    return ops.swap_rows(grad, pivots, not undo)
