"""How a quantised product of few rows is spread over the GPU.

Decoding keeps a processor nearly as busy as memory keeps it fed, so the time is that of the most
loaded one. Each gets one block where that can be done, with an equal share of the outputs.
"""

from typing import NamedTuple

from baracuda_core.backends.protocol import Gpu
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.quant.matrix import WARP_DEPTH, WARP_OUTPUTS, Matrix, Tiling

# By the size of x's elements. Beyond these, writing the weights out once costs less.
MOST_FEW_ROWS = {2: 128, 4: 32}
_WARPS = 16  # of a processor, which hide the latency of decoding
_MAX_SPLITS = 4
_MAX_STAGES = 4
_SPARED_BYTES = 4 << 10  # of a block's shared memory, so that the next kernel may start beside it
_LEAST_BYTES = 48 << 10  # that a block gets


class Schedule(NamedTuple):
    """A Request of product.cuh, and how it is launched."""

    tiling: Tiling
    rows: int
    splits: int = 1
    most_blocks: int | None = None  # that take the tiles in turn
    resident: int = 1  # blocks that a processor should hold

    def shared_bytes(self, gpu: Gpu) -> int:
        """The kernel fits its stages into these."""
        resident = min(self.resident, gpu.shared_bytes // _LEAST_BYTES)
        return gpu.shared_bytes // resident - _SPARED_BYTES & -128

    def ctype(self, gpu: Gpu, matrix: Matrix) -> str:
        steps = min(ceil_div(matrix.k, self.tiling.depth * self.splits), _MAX_STAGES)
        sizes = self.rows, self.splits, steps, self.shared_bytes(gpu)
        return f"Request<{self.tiling.ctype}, {', '.join(map(str, sizes))}>"


def _at_most(limit: int) -> int:
    """The largest power of two."""
    return 1 << max(limit, 1).bit_length() - 1


def _held_rows(gpu: Gpu, dtype: DType, rows: int) -> int:
    """In float32 each costs its own products. A step of x may take a fifth of shared memory."""
    least, most = (1, 8) if dtype is float32 else (2, 64)
    room = _at_most(gpu.shared_bytes // 5 // (WARP_DEPTH * dtype.itemsize))
    return min(max(next_power_of_two(rows), least), most, room)


def schedule(
    gpu: Gpu, matrix: Matrix, outputs: int, dtype: DType, rows: int, loops: bool = False
) -> Schedule:
    """For `outputs` in all, of matrices like this one. If it `loops`, a block may take many tiles.

    One row and two are summed in the same order, so they give the same bits.
    """
    held = _held_rows(gpu, dtype, rows)
    processors = max(gpu.processors // ceil_div(rows, held), 1)
    strips, depth = ceil_div(outputs, WARP_OUTPUTS), ceil_div(matrix.k, WARP_DEPTH)
    share, bulk = ceil_div(strips, processors), gpu.capability == 90 and matrix.suits_bulk
    loops, tallest = loops and held <= 8, max(matrix.downs)
    if loops and matrix.by_rows and rows <= 2:  # long rows make long copies
        along = min(next_power_of_two(depth), _WARPS)
        tiling = Tiling(min(_WARPS // along, share), along, bulk)
        return Schedule(tiling, held, most_blocks=processors)
    waves = ceil_div(share, tallest)
    small = waves > 1 and not loops and held <= 8  # then blocks hide each other's start and end
    wanted = 2 if small else max(ceil_div(share, waves), held // 8)
    down = next(down for down in matrix.downs if down >= wanted)
    spare = min(processors // ceil_div(strips, down), _MAX_SPLITS, depth)
    splits = _at_most(spare) if gpu.has_clusters else 1
    along = min(_at_most(_WARPS // (1 + small) // down), next_power_of_two(depth // splits))
    most = processors if loops and waves > 1 else None
    return Schedule(Tiling(down, along, bulk), held, splits, most, 3 if small else 1)
