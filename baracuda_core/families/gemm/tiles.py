"""The planner's side of gemm/tiles.cuh, on which our tensor-core kernels stand."""

from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.schedules.alignment import in_whole_packs, suits_tma

SIDE, THREADS = 128, 256
_MAP_BYTES = 128
DENSE_SHARED_BYTES = 3 * 2 * SIDE * 128  # the stages of `accumulate`


def count(rows: int, columns: int) -> int:
    return ceil_div(rows, SIDE) * ceil_div(columns, SIDE)


def rows_argument(p: Builder, matrix: Ref) -> Packed:
    """The struct Rows, of the matrix or else of a copy that is padded with zeros."""
    matrix = in_whole_packs(p, matrix)
    matrix = matrix if suits_tma(matrix) else p.dense(matrix)
    (rows, length), size = matrix.shape, matrix.dtype.itemsize
    return struct(matrix, rows, length * size, (matrix.strides[0] if rows > 1 else length) * size)


def room_for_maps(p: Builder, blocks: int) -> Ref:
    """As `own_maps` of ring.cuh divides it."""
    return p.empty((2 * blocks + 1, _MAP_BYTES), dtypes.uint8)
