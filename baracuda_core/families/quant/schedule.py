"""How a quantised product is spread over the GPU."""

from collections.abc import Iterator
from typing import NamedTuple

from baracuda_core.backends.protocol import Gpu, Refused
from baracuda_core.dtypes import DType, float32
from baracuda_core.families.quant.matrix import (
    WARP_DEPTH,
    WARP_OUTPUTS,
    Matrix,
    Tiling,
    dense_row_bytes,
)
from baracuda_core.geometry import ceil_div

_WARPS_PER_PROCESSOR = 16  # that hide the latency of decoding
_MAX_CLUSTER = 8
_RESERVED_BYTES = 1024  # of shared memory, by the driver for each block


class Schedule(NamedTuple):
    """The parameters of a Product in product.cuh."""

    tiling: Tiling
    rows: int
    stages: int
    splits: int
    early_steps: int  # whose weights are sent to L2 while the previous kernel ends

    @property
    def ctypes(self) -> str:
        return f"{self.tiling.ctype}, {self.rows}, {self.stages}, {self.splits}"

    def shared_bytes(self, matrix: Matrix, dtype: DType, rows: int, matrices: int = 1) -> int:
        lines = self.tiling.along * min(rows, self.rows)
        stage = matrix.stage_bytes(self.tiling) + lines * dense_row_bytes(dtype)
        shares = 4 * lines * matrices * (self.tiling.outputs + 4)
        return max(matrix.table_bytes(dtype) + self.stages * stage, shares)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _layouts(gpu: Gpu, matrix: Matrix, outputs: int, held: int, rows: int) -> Iterator[Schedule]:
    """For blocks that hold `held` rows, the fastest first. Each takes less shared memory."""
    warps = ceil_div(outputs, WARP_OUTPUTS) * ceil_div(rows, held)
    # Warps that share an output's inputs, so that each processor gets at most its fill.
    ways = max(_WARPS_PER_PROCESSOR * gpu.processors // warps, 2)
    ways = min(1 << ways.bit_length() - 1, _power_of_two(ceil_div(matrix.k, WARP_DEPTH)))
    # Each warp along K stages its own x, so many rows are better split between blocks.
    along = 8 if held <= 8 else 2 if held <= 32 else 1
    along = min(along, ways, (8 if gpu.has_clusters else 16) // matrix.least_down)
    while along:
        down = min(held // 4, 8, 16 // along)
        splits = min(ways // along, _MAX_CLUSTER) if gpu.has_clusters else 1
        yield Schedule(Tiling(max(down, matrix.least_down), along), held, 2, splits, 2)
        along //= 2


def schedule(gpu: Gpu, matrix: Matrix, outputs: int, dtype: DType, rows: int) -> Schedule:
    """For `outputs` in all, of matrices like this one. The order of the sums depends on `along` and
    `splits` alone, which are the same for 1 to 8 rows: so are the results' bits."""
    most = 8 if dtype is float32 else 64
    wanted = min(max(_power_of_two(rows), 8), most)
    fitting = (
        chosen
        for held in (64, 32, 16, 8)
        if held <= wanted
        for chosen in _layouts(gpu, matrix, outputs, held, rows)
        if chosen.shared_bytes(matrix, dtype, held) <= gpu.shared_bytes
    )
    if not (chosen := next(fitting, None)):
        raise Refused("it needs more shared memory than this GPU has")
    if dtype is float32:  # each row held costs its own multiplications
        chosen = chosen._replace(rows=min(_power_of_two(rows), most))
    tiling = chosen.tiling
    if rows <= 4:  # there is little x to share, and small blocks spread more evenly
        tiling = tiling._replace(down=matrix.least_down)
        chosen = chosen._replace(tiling=tiling)
    blocks = ceil_div(outputs, tiling.outputs) * ceil_div(rows, chosen.rows) * chosen.splits
    resident = min(ceil_div(blocks, gpu.processors), 32 * _WARPS_PER_PROCESSOR // tiling.threads)
    room = (gpu.shared_bytes + _RESERVED_BYTES) // resident - _RESERVED_BYTES
    deeper = chosen._replace(stages=3, early_steps=3)
    return deeper if deeper.shared_bytes(matrix, dtype, rows) <= room else chosen
