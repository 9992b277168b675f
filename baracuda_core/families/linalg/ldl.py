"""linalg_ldl_factor and linalg_ldl_solve, for symmetric or Hermitian matrices."""

import numpy as np

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import int32
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import (
    column_major,
    diagonal,
    grid,
    solution_shape,
    square,
    stacked,
    without_tf32,
    workspace,
)
from baracuda_core.families.linalg.primitives import infer_sytrf
from baracuda_core.families.linalg.small import as_matrices
from baracuda_core.families.linalg.status import raise_for
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise

_PANEL, _MOST_THREADS, _UNPACKING_THREADS = 32, 512, 64
_SINGULAR = "'A' is singular: diagonal element {0} of its factor D is zero"


def sytrf(p: Builder, A: Ref, hermitian: bool, LD: Ref, pivots: Ref, status: Ref) -> None:
    """A kernel factors a panel of columns, and a matrix product updates all that follow."""
    a = stacked(p.copy(LD, A))
    (count, n, _), conjugates = a.shape, hermitian and A.dtype.kind == "complex"
    if not n:
        p.clear(status)
        return
    width = min(_PANEL + 1, n)
    room, progress = workspace(p, (count, n, 2 * width + 2), a.dtype), p.empty((count,), int32)
    kernel = Kernel("linalg/ldl.cu", f"ldl_panel<{a.dtype.ctype}, {int(conjugates)}>")
    for start in range(0, n, _PANEL):
        end = min(start + _PANEL, n)
        threads = min(max(next_power_of_two(n - start), 32), _MOST_THREADS)
        state = as_matrices(a), room, pivots, status, progress
        p.launch(kernel, count, threads, *state, i32(n), i32(width), i32(end), start == 0)
        if left := n - end:
            rest = a.narrow(1, end, left).narrow(2, end, left)
            L, W = (room.narrow(1, end, left).narrow(2, first, width) for first in (0, width))
            with without_tf32(p):
                p.ops.baddbmm(rest, L, W.mT, out=rest)


def infer(A: Spec) -> tuple[Spec, ...]:
    return infer_sytrf(A)[:2]


def plan(
    p: Builder,
    A: Ref,
    hermitian: bool,
    LD: Ref,
    pivots: Ref,
    info: Ref | None = None,
    check_errors: bool = True,
) -> None:
    factor, chosen, status = p.ops.sytrf(A, hermitian)
    if check_errors:
        raise_for(p, status, _SINGULAR)
    elementwise(p, "x if i >= j else 0", LD, x=factor, **grid(A))
    p.copy(pivots, chosen)
    if info:
        p.copy(info, status)


def infer_solution(LD: Spec, pivots: Spec, B: Spec) -> Spec:
    square(LD, "LD")
    checks.indices(pivots=pivots)
    checks.shape(LD.shape[:-1], pivots=pivots)
    return column_major(solution_shape(LD, B, True), LD.dtype)


def _unpack(L: Array, pivots: Array, swaps: Array, partners: Array, couplings: Array) -> None:
    """The twin of ldl_unpack."""
    n = L.shape[-1]
    swaps[:], partners[:], couplings[:] = pivots, np.arange(n), 0
    for m, given in enumerate(pivots.tolist()):
        k = 0
        while k < n:
            row, last = given[k], k
            if -n <= row < 0 and given[k + 1 : k + 2] == [row]:
                row, last = -row, k + 1
                swaps[m, k : k + 2], partners[m, k : k + 2] = (k + 1, row), (last, k)
                couplings[m, k : k + 2], L[m, last, k] = L[m, last, k], 0
            if 0 < row <= n:
                L[m, [last, row - 1], :k] = L[m, [row - 1, last], :k]
            k = last + 1


# Row i of D^-1 Y. A 2 x 2 block is divided through by its off-diagonal, the largest of it.
_BY_BLOCKS = """
mirrored = conj(coupling) if hermitian else coupling
own = mirrored if partner > i else coupling; other = coupling if partner > i else mirrored
top = real(d[i]) if hermitian else d[i]
bottom = (real(d[partner]) if hermitian else d[partner]) / own
Y[i] / top if partner == i else (bottom * Y[i] - Y[partner]) / (top / other * bottom - 1) / other
"""


def plan_solution(p: Builder, LD: Ref, pivots: Ref, B: Ref, hermitian: bool, output: Ref) -> None:
    """P L^-H D^-1 L^-1 P^T B."""
    L, given = p.copy(p.empty(LD.shape, LD.dtype), LD), stacked(p.dense(pivots, int32), 1)
    made = swaps, partners, couplings = [p.empty(pivots.shape, t) for t in (int32, int32, L.dtype)]
    if p.on_host:
        p.host(_unpack, stacked(L), given, *(stacked(ref, 1) for ref in made))
    else:
        kernel = Kernel("linalg/ldl.cu", f"ldl_unpack<{L.dtype.ctype}>")
        (count, n), blocks = given.shape, ceil_div(given.size, _UNPACKING_THREADS)
        p.launch(kernel, blocks, _UNPACKING_THREADS, as_matrices(L), given, count, i32(n), *made)

    solve, fault = p.ops.linalg_solve_triangular, p.bad_index("pivots")
    Y, X = p.ops.swap_rows(B, swaps, checked=True), p.empty_like(output)
    solve(L, Y, upper=False, unitriangular=True, out=Y)
    elementwise(
        p,
        _BY_BLOCKS,
        X,
        X.dtype,
        Y=Table(Y, -2, fault),
        d=Table(diagonal(L).unsqueeze(-1).broadcast_to(X.shape), -2, fault),
        i=Position(X.shape[-2:], 0),
        partner=Exact(partners.unsqueeze(-1)),
        coupling=couplings.unsqueeze(-1),
        hermitian=hermitian,
    )
    solve(L.mH if hermitian else L.mT, X, upper=True, unitriangular=True, out=X)
    p.ops.swap_rows(X, swaps, True, checked=True, out=output)
