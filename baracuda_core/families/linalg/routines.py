"""The primitives on a GPU: which library routine serves a batch, and with what arguments.

Results are dense and column-major, so a matrix's leading dimension is its number of rows.
"""

from functools import cache

import numpy as np

from baracuda_core.backends.arguments import i32, number
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Backend, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import ByAddress, Frame
from baracuda_core.base import dtypes
from baracuda_core.families.linalg.libraries import (
    ADJOINT,
    AS_IS,
    LETTERS,
    LOWER,
    MAX_BATCH,
    MAX_SIDE,
    TRANSPOSED,
    addresses,
    call,
    callback_library,
    library,
    solve,
    solve_again,
    workspace_size,
)
from baracuda_core.families.linalg.matrices import diagonal, filled, stacked, workspace
from baracuda_core.families.linalg.status import fetched
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import MAX, MIN
from baracuda_core.schedules.formulas import elementwise, reduce

_JACOBI_BATCHED_SIDE = 32  # the most that gesvdjBatched takes
_JACOBI_SWEEPS, _STALL_ULPS = 100, 1024
# The blocked Jacobi method loses two to three digits. Up to this side its time goes to launches and
# not to arithmetic, so it runs in double precision.
_PRECISE_SIDE = 128
_EIGH_WORKSPACE_BYTES = 1 << 30


def _letter(ref: Ref) -> str:
    return LETTERS[ref.dtype.ctype]


def _together(count: int, side: int, rows_each: int) -> bool:
    """Whether a batched routine beats a loop. It gives each matrix only a part of the GPU."""
    return count > 1 and side <= rows_each * count


def potrf(p: Builder, A: Ref, factor: Ref, status: Ref) -> None:
    a, status = stacked(filled(p, factor, A)), stacked(p.clear(status), 0)
    (count, n, _), kind = a.shape, a.dtype
    if n and _together(count, n, 256):
        routine = f"{_letter(a)}potrfBatched"
        call(p, "cusolver", routine, LOWER, n, addresses(p, a), n, status, batch=MAX_BATCH)
    elif n:
        solve(p, "Xpotrf", LOWER, n, kind, a, n, kind, status=status)


def getrf(p: Builder, A: Ref, pivot: bool, LU: Ref, pivots: Ref, status: Ref) -> None:
    a, pivots, status = stacked(filled(p, LU, A)), stacked(pivots, 1), stacked(p.clear(status), 0)
    (count, m, n), kind = a.shape, a.dtype
    if not a.size:
        return
    if m == n <= 512 and _together(count, n, 32):
        chosen, routine = pivots if pivot else None, f"{_letter(a)}getrfBatched"
        call(p, "cublas", routine, n, addresses(p, a), n, chosen, status, batch=MAX_BATCH)
    else:
        chosen = p.empty(pivots.shape, dtypes.int64) if pivot else None
        matrices, spoilt = (m, n, kind, a, m), p.empty((count, 1), dtypes.int32)
        reduce(
            p,
            MAX,
            "1 if x != x else 0",
            [1, 2],
            spoilt.view((count, 1, 1)),
            "value",
            dtypes.int32,
            x=Exact(a),
        )
        solve(p, "Xgetrf", *matrices, chosen, kind, status=status, sized_by=(*matrices, kind))
        if chosen:
            p.copy(pivots, chosen)
        # It takes a zero for a pivot sooner than a NaN, and would call the matrix singular.
        formula, pivot_values = "cast(j) + 1 if x == 0 else n + 1", diagonal(a)
        given = {"x": pivot_values, "spoilt": Exact(spoilt)}
        elementwise(p, "nan if spoilt != 0 and x == 0 else x", pivot_values, **given)
        operands = {"x": Exact(pivot_values), "j": Position(pivot_values.shape, 1), "n": min(m, n)}
        reduce(p, MIN, formula, [1], status, "0 if value > n else value", dtypes.int32, **operands)
    if not pivot:
        elementwise(p, "j + 1", pivots, j=Position(pivots.shape, 1))


def _leading_dimension(a: Ref) -> int | None:
    """Of square matrices, if they are column-major."""
    n, (row_step, column_step) = a.shape[1], a.strides[1:]
    if n == 1:
        return 1
    return column_step if row_step == 1 and n <= column_step <= MAX_SIDE else None


def trsm(
    p: Builder, A: Ref, B: Ref, upper: bool, left: bool, unitriangular: bool, output: Ref
) -> None:
    a, x = stacked(A.broadcast_to(output.shape[:-2] + A.shape[-2:])), stacked(filled(p, output, B))
    if x.shape[1] > 1 and x.strides[1] != 1:  # A X = B is X^T A^T = B^T
        a, x, left, upper = a.mT, x.mT, not left, not upper
    operation = AS_IS
    if not _leading_dimension(a):
        a, upper, operation = a.mT, not upper, TRANSPOSED
    if not _leading_dimension(a):
        a = p.copy(workspace(p, a.shape, a.dtype), a)
    (count, m, n), leading, routine = x.shape, _leading_dimension(a), f"{_letter(a)}trsm"
    problem = int(not left), int(upper), operation, int(unitriangular), m, n
    one = ByAddress(number(1, a.dtype))
    if _together(count, a.shape[1], 32):
        operands = addresses(p, a), leading, addresses(p, x), m
        call(p, "cublas", f"{routine}Batched", *problem, one, *operands, batch=MAX_BATCH)
    else:
        call(p, "cublas", routine, *problem, one, a, leading, x, m)


def geqrf(p: Builder, input: Ref, a: Ref, tau: Ref) -> None:
    a, tau = stacked(filled(p, a, input)), stacked(tau, 1)
    (count, m, n), kind = a.shape, a.dtype
    if m <= 256 and _together(count, m, 16):
        operands = addresses(p, a), m, addresses(p, tau), ByAddress(i32(0))
        call(p, "cublas", f"{_letter(a)}geqrfBatched", m, n, *operands, batch=MAX_BATCH)
    else:
        solve(p, "Xgeqrf", m, n, kind, a, m, kind, tau, kind)


def _reflector_routine(name: str, tau: Ref) -> str:
    count, k = stacked(tau, 1).shape
    if not k or _together(count, k, 64):
        raise Refused("it takes one matrix a call, and at least one reflector")
    return _letter(tau) + ("un" if tau.dtype.kind == "complex" else "or") + name


def orgqr(p: Builder, A: Ref, tau: Ref, output: Ref) -> None:
    routine, (m, n) = _reflector_routine("gqr", tau), A.shape[-2:]
    q, tau = stacked(filled(p, output, A)), stacked(p.dense(tau), 1)
    solve(p, routine, m, n, tau.shape[1], q, m, tau)


def ormqr(
    p: Builder, input: Ref, tau: Ref, other: Ref, left: bool, transpose: bool, output: Ref
) -> None:
    routine, (m, n), k = _reflector_routine("mqr", tau), other.shape[-2:], tau.shape[-1]
    reflectors = input.narrow(-1, 0, k)
    v = stacked(p.copy(workspace(p, reflectors.shape, input.dtype), reflectors))
    c, tau = stacked(filled(p, output, other)), stacked(p.dense(tau), 1)
    adjoint = ADJOINT if input.dtype.kind == "complex" else TRANSPOSED
    operation = adjoint if transpose else AS_IS
    solve(p, routine, int(not left), operation, m, n, k, v, v.shape[1], tau, c, m)


@cache
def _jacobi_options(backend: Backend, sweeps: int) -> int:
    solver = library(backend, "cusolver")
    options: int = solver.invoke("create_gesvdj_info")
    solver.invoke("xgesvdj_set_max_sweeps", options, sweeps)
    return options


def _jacobi_svd(p: Builder, a: Ref, vectors: str, U: Ref, S: Ref, Vh: Ref, status: Ref) -> None:
    """Both routines need room for the vectors even if none are wanted, and give V, not V^H."""
    (count, m, n), kind, wanted = a.shape, a.dtype, int(vectors != "none")
    batched, options = m <= _JACOBI_BATCHED_SIDE, [_jacobi_options(p.backend, _JACOBI_SWEEPS)]
    columns = m if batched or vectors == "full" else n
    u = U if U.shape[2] == columns else workspace(p, (count, m, columns), kind)
    v = workspace(p, (count, n, n), kind)
    routine = f"{_letter(a)}gesvdj{'Batched' if batched else ''}"
    job_and_size = [wanted] if batched else [wanted, int(vectors != "full")]
    operands = *job_and_size, m, n, p.copy(workspace(p, a.shape, kind), a), m, S, u, m, v, n
    solve(p, routine, *operands, status=status, after=options, batch=batched * MAX_BATCH)
    if batched:  # it reports no stall, but what is left off the diagonal is missing from S
        sizes = {"whole": p.ops.linalg_vector_norm(a, 2, (1, 2))}
        sizes["found"] = p.ops.linalg_vector_norm(S, 2, 1)
        slack = _STALL_ULPS * float(np.finfo(kind.real.numpy).eps)
        elementwise(p, f"whole - found > {slack} * whole", status, **sizes)
    if wanted:
        filled(p, U, u.narrow(2, 0, U.shape[2]))
        elementwise(p, "conj(v)", Vh, v=v.mT)


def gesvd(
    p: Builder, A: Ref, vectors: str, jacobi: bool, U: Ref, S: Ref, Vh: Ref, status: Ref
) -> None:
    """Jacobi's method is the faster. QR iteration takes the matrices on which it stalls."""
    precise = dtypes.promote_types(A.dtype, dtypes.float64)
    if jacobi and A.dtype is not precise and _JACOBI_BATCHED_SIDE < A.shape[-2] <= _PRECISE_SIDE:
        results = p.ops.gesvd(p.copy(p.empty(A.shape, precise), A), vectors, jacobi)
        for pair in zip((U, S, Vh, status), results):
            p.copy(*pair)
        return
    a = stacked(p.copy(workspace(p, A.shape, A.dtype), A))
    U, S, Vh, status = stacked(U), stacked(S, 1), stacked(Vh), stacked(p.clear(status), 0)
    (_, m, n), kind, job = (
        a.shape,
        a.dtype,
        ord({"none": "N", "reduced": "S", "full": "A"}[vectors]),
    )
    operands = job, job, m, n, kind, a, m, kind.real, S, kind, U, m, kind, Vh, n, kind
    if jacobi:
        _jacobi_svd(p, a, vectors, U, S, Vh, status)
        solve_again(p, "Xgesvd", *operands, status=status)
    else:
        solve(p, "Xgesvd", *operands, status=status)


def heevd(p: Builder, A: Ref, vectors: bool, w: Ref, V: Ref, status: Ref) -> None:
    a, status = stacked(filled(p, V, A)), stacked(p.clear(status), 0)
    (count, n, _), kind = a.shape, a.dtype
    operands = int(vectors), LOWER, n, kind, a, n, kind.real, stacked(w, 1), kind
    batch = min(count, MAX_BATCH, MAX_SIDE // n**2)
    if batch > 1:  # its workspace is large, and grows with the batch
        each = workspace_size(p, "XsyevBatched", operands, min(batch, 64))[0] // min(batch, 64)
        batch = min(batch, _EIGH_WORKSPACE_BYTES // (each + 1))
    if batch > 1:
        solve(p, "XsyevBatched", *operands, status=status, batch=batch)
    else:
        solve(p, "Xsyevd", *operands, status=status)


def geev(p: Builder, A: Ref, vectors: bool, w: Ref, V: Ref, status: Ref) -> None:
    """cuSOLVER reads bytes of its buffers that it has not written, so all start as zeros."""
    a = stacked(p.copy(workspace(p, A.shape, A.dtype), A))
    n, kind, status = a.shape[1], a.dtype, stacked(p.clear(status), 0)
    right = stacked(p.clear(V)) if vectors else None
    results = w.dtype, stacked(p.clear(w), 1), kind, None, n, kind, right, n
    solve(p, "Xgeev", 0, int(vectors), n, kind, a, n, *results, kind, status=status, cleared=True)


def square_repeatedly(p: Builder, A: Ref, times: Ref, output: Ref) -> None:
    """The data decides how many products there are, so a callback issues them.

    Round r, counting down, squares buffer r % 2 into the other for the matrices with times >= r.
    Until a matrix joins, both buffers hold it. Sorted by `times`, those at work come first.
    """
    backend, (blas, lock) = p.backend, callback_library(p.backend, "cublas")
    buffers = [stacked(filled(p, output, A)), stacked(p.copy(p.empty_like(output), A))]
    (count, n, _), times = buffers[0].shape, p.dense(times)
    table, gemm = p.empty((2, count), dtypes.int64), f"{_letter(A).lower()}gemm"
    one, zero = (np.array(value, A.dtype.numpy) for value in (1, 0))

    def run(frame: Frame) -> None:
        left = fetched(backend, frame, times).ravel()
        starts = [frame.address(buffer) for buffer in buffers]
        if left.min() < left.max():
            sorted_matrices = np.add.outer(starts, np.argsort(-left) * n * n * one.itemsize)
            backend.copy(
                frame.address(table), sorted_matrices.ctypes.data, 16 * count, frame.stream
            )
        for r in range(left.max(), 0, -1):
            working = int((left >= r).sum())
            if working == count:
                routine, at, layout = f"{gemm}_strided_batched", starts, [n, n * n]
            else:
                at = [frame.address(table.select(0, row)) for row in range(2)]
                routine, layout = f"{gemm}_batched", [n]
            source, target = [at[r % 2], *layout], [at[1 - r % 2], *layout]
            product = one.ctypes.data, *source, *source, zero.ctypes.data, *target, working
            with lock:
                blas.invoke(routine, blas.handle(frame.stream), AS_IS, AS_IS, n, n, n, *product)

    p.callback(run)
