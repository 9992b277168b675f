"""How a quantised product is spread over the GPU.

Decoding keeps a processor nearly as busy as memory keeps it fed, so the time is that of the most
loaded one. Each gets one block where that can be done, with an equal share of the outputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

from baracuda_core.backends.protocol import Gpu, Refused
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.quant.matrix import WARP_DEPTH, WARP_OUTPUTS, Matrix, Tiling

_WARPS = 16  # of a processor, which hide the latency of decoding
_MAX_SPLITS = 4
_MAX_STAGES = 4
_RESERVED_BYTES = 1024  # of shared memory, for each block


class Schedule(NamedTuple):
    """The parameters of a Product in product.cuh."""

    tiling: Tiling
    rows: int
    stages: int = 2
    splits: int = 1
    most_blocks: int | None = None  # that take the tiles in turn
    early_steps: int = 2  # whose weights are sent to L2 while the previous kernel ends

    @property
    def ctypes(self) -> str:
        return f"{self.tiling.ctype}, {self.rows}, {self.stages}, {self.splits}"

    def shared_bytes(self, matrix: Matrix, dtype: DType, rows: int, matrices: int = 1) -> int:
        tiling, rows = self.tiling, min(rows, self.rows)
        lines = self.rows if self.rows > 8 or dtype is float32 else rows
        x_slots = min(ceil_div(matrix.k, tiling.depth * self.splits), self.stages)
        staged = self.stages * 128 * ceil_div(matrix.stage_bytes(tiling), 128)
        staged += x_slots * lines * tiling.depth * dtype.itemsize
        shares = 4 * rows * tiling.along * matrices * (tiling.outputs + 4)
        both = max(staged, shares) if self.rows > 8 else staged + shares
        return 128 + matrix.table_bytes(dtype) + both


def _at_most(limit: int) -> int:
    """The largest power of two."""
    return 1 << max(limit, 1).bit_length() - 1


def _candidates(
    gpu: Gpu, matrix: Matrix, outputs: int, rows: int, held: int, loops: bool
) -> Iterator[tuple[Schedule, int]]:
    """The fastest first, each with the number of its blocks that a processor should hold."""
    processors = max(gpu.processors // ceil_div(rows, held), 1)
    strips, depth = ceil_div(outputs, WARP_OUTPUTS), ceil_div(matrix.k, WARP_DEPTH)
    share, bulk = ceil_div(strips, processors), gpu.capability == 90 and matrix.suits_bulk
    loops, tallest = loops and held <= 8, max(matrix.downs)
    if loops and matrix.by_rows and rows <= 2:  # long rows make long copies
        along = min(next_power_of_two(depth), _WARPS)
        tiling = Tiling(min(_WARPS // along, share), along, bulk)
        yield Schedule(tiling, held, most_blocks=processors), 1
    waves = ceil_div(share, tallest)
    small = waves > 1 and not loops and held <= 8  # then blocks hide each other's start and end
    wanted = 2 if small else max(ceil_div(share, waves), held // 8)
    down = next(down for down in matrix.downs if down >= wanted)
    spare = min(processors // ceil_div(strips, down), _MAX_SPLITS, depth)
    splits = _at_most(spare) if gpu.has_clusters else 1
    along = min(_at_most(_WARPS // (1 + small) // down), next_power_of_two(depth // splits))
    while along:
        tiling = Tiling(down, along, bulk)
        most = processors if loops and waves > 1 else None
        yield Schedule(tiling, held, splits=splits, most_blocks=most), 3 if small else 1
        along //= 2


def schedule(
    gpu: Gpu,
    matrix: Matrix,
    outputs: int,
    dtype: DType,
    rows: int,
    matrices: int = 1,
    loops: bool = False,
) -> Schedule:
    """For `outputs` in all, of matrices like this one. If it `loops`, a block may take many tiles.

    One row and two are summed in the same order, so they give the same bits.
    """
    least, most = (2, 8) if dtype is float32 else (8, 64)
    held, room = min(max(next_power_of_two(rows), least), most), gpu.shared_bytes - _RESERVED_BYTES
    while held >= least:
        for chosen, resident in _candidates(gpu, matrix, outputs, rows, held, loops):
            if chosen.shared_bytes(matrix, dtype, max(rows, 2), matrices) > room:
                continue
            if dtype is float32:  # each row held costs its own multiplications
                chosen = chosen._replace(rows=min(next_power_of_two(rows), held))
            while chosen.stages < _MAX_STAGES:
                deeper = chosen._replace(stages=chosen.stages + 1)
                if deeper.shared_bytes(matrix, dtype, rows, matrices) > room // resident:
                    break
                chosen = deeper
            return chosen
        held //= 2
    raise Refused("it needs more shared memory than this GPU has")
