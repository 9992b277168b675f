"""The planner's side of gemm/tiles.cuh, on which our tensor-core kernels stand."""

from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.gemm.planner import has_aligned_rows

SIDE, THREADS = 128, 256
_MAP_BYTES = 128
DENSE_SHARED_BYTES = 3 * 2 * SIDE * 128  # the stages of `accumulate`


def count(rows: int, columns: int) -> int:
    return ceil_div(rows, SIDE) * ceil_div(columns, SIDE)


def rows_argument(p: Builder, matrix: Ref) -> Packed:
    """The struct Rows, of the matrix or else of a copy that is padded with zeros."""
    (rows, length), size = matrix.shape, matrix.dtype.itemsize
    padded = ceil_div(length * size, VECTOR_BYTES) * VECTOR_BYTES // size
    if padded != length:
        matrix = p.copy(p.zeros((rows, padded), matrix.dtype).narrow(1, 0, length), matrix)
    elif not has_aligned_rows(matrix) or not suits_copy_engine(matrix):
        matrix = p.dense(matrix)
    return struct(matrix, rows, padded * size, (matrix.strides[0] if rows > 1 else padded) * size)


def suits_copy_engine(ref: Ref) -> bool:
    return ref.size > 0 and all(step > 0 for step, n in zip(ref.strides, ref.shape) if n > 1)


def room_for_maps(p: Builder, blocks: int) -> Ref:
    """As `own_maps` of ring.cuh divides it."""
    return p.empty((2 * blocks + 1, _MAP_BYTES), dtypes.uint8)
