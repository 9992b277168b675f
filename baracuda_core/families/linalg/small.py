"""Our own primitives, for matrices that fit the registers of a warp."""

from baracuda_core.backends.arguments import Argument, Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.linalg.matrices import stacked
from baracuda_core.schedules.alignment import has_whole_packs

_THREADS = 128
_MAX_SIDE = 32
_MAX_COLUMN_BYTES = 256  # a lane holds a column and a reflector, and more would spill
_COLUMNS_A_TASK = 32
_COLUMNS_AT_ONCE = 4


def _padded(side: int) -> int:
    return max(next_power_of_two(side), 4)


def _lanes(A: Ref) -> int:
    if not A.size or max(A.shape[-2:]) > _MAX_SIDE:
        raise Refused(f"it takes matrices with sides from 1 to {_MAX_SIDE}")
    return _padded(max(A.shape[-2:]))


def as_matrices(ref: Ref) -> Packed:
    ref = stacked(ref)
    return struct(ref, *ref.strides)


def _pack(ref: Ref) -> int:
    """How many elements of a row may move at once."""
    return VECTOR_BYTES // ref.dtype.itemsize if has_whole_packs(ref) else 1


def _launch(
    p: Builder, name: str, lanes: int, tasks: int, *arguments: Argument, source: str = "small"
) -> None:
    blocks = ceil_div(tasks * lanes, _THREADS)
    p.launch(Kernel(f"linalg/{source}.cu", name), blocks, _THREADS, *arguments)


def potrf(p: Builder, A: Ref, factor: Ref, status: Ref) -> None:
    lanes, count = _lanes(A), status.size
    arguments = as_matrices(A), as_matrices(factor), status, count, i32(A.shape[-1])
    _launch(p, f"cholesky<{A.dtype.ctype}, {lanes}>", lanes, count, *arguments)


def getrf(p: Builder, A: Ref, pivot: bool, LU: Ref, pivots: Ref, status: Ref) -> None:
    lanes, count, (m, n) = _lanes(A), status.size, A.shape[-2:]
    A = stacked(A)
    arguments = as_matrices(A), as_matrices(LU), pivots, status, count, i32(m), i32(n), pivot
    _launch(p, f"lu<{A.dtype.ctype}, {lanes}, {_pack(A)}>", lanes, count, *arguments)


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
    _launch(p, name, lanes, count * parts, *map(as_matrices, (a, b, x)), *sizes, unitriangular)


def _column_length(reflectors: Ref) -> int:
    _lanes(reflectors)
    length = _padded(reflectors.shape[-2])
    if length * reflectors.dtype.itemsize > _MAX_COLUMN_BYTES:
        raise Refused(f"it takes columns of at most {_MAX_COLUMN_BYTES} bytes")
    return length


def geqrf(p: Builder, input: Ref, a: Ref, tau: Ref) -> None:
    length, source, target = _column_length(input), stacked(input).mT, stacked(a).mT
    count, n, m = source.shape
    sizes = f"{length}, {_padded(n)}, {_pack(source)}, {_pack(target)}"
    arguments = as_matrices(source), as_matrices(target), tau, count, i32(m), i32(n)
    name = f"householder_qr<{a.dtype.ctype}, {sizes}>"
    _launch(p, name, _padded(n), count, *arguments, source="reflectors")


def ormqr(
    p: Builder, input: Ref, tau: Ref, other: Ref | None, left: bool, transpose: bool, output: Ref
) -> None:
    """No `other` stands for the identity."""
    length, steps = _column_length(input), tau.shape[-1]
    source = other and stacked(other.mT if left else other)
    target = stacked(output.mT if left else output)
    count, columns, m = target.shape
    name = f"reflect<{output.dtype.ctype}, {length}, {_pack(source or target)}, {_pack(target)}>"
    given = as_matrices(source) if source else struct(None, 0, 0, 0)
    tensors = as_matrices(input.mT), p.dense(tau), given, as_matrices(target)
    sizes = count, columns, i32(m), i32(steps)
    _launch(p, name, 1, count * columns, *tensors, *sizes, left, transpose, source="reflectors")


def orgqr(p: Builder, A: Ref, tau: Ref, output: Ref) -> None:
    ormqr(p, A, tau, None, True, False, output)
