"""Our own potrf, getrf and trsm, for matrices whose rows fit the lanes of a warp."""

from baracuda_core.backends.arguments import Argument, Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.linalg.matrices import stacked

_THREADS = 128
_MAX_SIDE = 32
_COLUMNS_A_TASK = 32
_COLUMNS_AT_ONCE = 4


def _lanes(A: Ref) -> int:
    if not A.size or max(A.shape[-2:]) > _MAX_SIDE:
        raise Refused(f"it takes matrices with sides from 1 to {_MAX_SIDE}")
    return max(next_power_of_two(max(A.shape[-2:])), 4)


def _matrices(ref: Ref) -> Packed:
    ref = stacked(ref)
    return struct(ref, *ref.strides)


def _launch(p: Builder, name: str, lanes: int, tasks: int, *arguments: Argument) -> None:
    blocks = ceil_div(tasks * lanes, _THREADS)
    p.launch(Kernel("linalg/small.cu", name), blocks, _THREADS, *arguments)


def potrf(p: Builder, A: Ref, factor: Ref, status: Ref) -> None:
    lanes, count = _lanes(A), status.size
    arguments = _matrices(A), _matrices(factor), status, count, i32(A.shape[-1])
    _launch(p, f"cholesky<{A.dtype.ctype}, {lanes}>", lanes, count, *arguments)


def getrf(p: Builder, A: Ref, pivot: bool, LU: Ref, pivots: Ref, status: Ref) -> None:
    lanes, count, (m, n) = _lanes(A), status.size, A.shape[-2:]
    arguments = _matrices(A), _matrices(LU), pivots, status, count, i32(m), i32(n), pivot
    _launch(p, f"lu<{A.dtype.ctype}, {lanes}>", lanes, count, *arguments)


def _reversed(ref: Ref, dim: int) -> Ref:
    strides = list(ref.strides)
    strides[dim] *= -1
    return ref.narrow(dim, ref.shape[dim] - 1, 1).view(ref.shape, strides)


def trsm(
    p: Builder, A: Ref, B: Ref, upper: bool, left: bool, unitriangular: bool, output: Ref
) -> None:
    """Views turn every case into L X = B: an upper triangle is a lower one read backward."""
    lanes, batch = _lanes(A), output.shape[:-2]
    a, b, x = (stacked(ref.broadcast_to(batch + ref.shape[-2:])) for ref in (A, B, output))
    if not left:
        a, b, x, upper = a.mT, b.mT, x.mT, not upper
    if upper:
        a, b, x = (_reversed(ref, 1) for ref in (_reversed(a, 2), b, x))
    count, n, columns = x.shape
    group, width = 1 if columns == 1 else _COLUMNS_AT_ONCE, min(columns, _COLUMNS_A_TASK)
    parts = ceil_div(columns, width)
    name = f"substitute<{A.dtype.ctype}, {lanes}, {group}>"
    sizes = count, i32(n), columns, parts, i32(width)
    _launch(p, name, lanes, count * parts, *map(_matrices, (a, b, x)), *sizes, unitriangular)
