"""The product of dozens of rows or more and a quantised matrix, on wgmma: see mainloop.cuh."""

from collections.abc import Iterator
from typing import NamedTuple

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.quant.matrix import WARP_DEPTH, Matrix
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import launch, mma
from baracuda_core.schedules.product.loaders import has_tma, tma_loader
from baracuda_core.schedules.product.tiling import Part, Tiling, split_k

FORCED: tuple[int, ...] = ()
_LEAST_ROWS = 17
# By a tile's rows of x. Each is a kernel to compile, so there are few.
_TILINGS = [Tiling(64, rows, staging_bytes=16 << 10) for rows in (32, 64, 96, 128, 192, 256)]
_SPLITS = 1, 2, 4, 8


class Choice(NamedTuple):
    clocks: float  # an estimate
    tiling: Tiling
    share: int  # of K, for each block of a cluster


def serves(p: Builder, x: Ref, rows: int) -> bool:
    return has_tma(p) and x.dtype is not float32 and (rows >= _LEAST_ROWS or bool(FORCED))


def _choices(gpu: Gpu, matrix: Matrix, rows: int) -> Iterator[Choice]:
    depth = ceil_div(matrix.k, WARP_DEPTH)
    for tiling in _TILINGS:
        tiles = tiling.clusters(matrix.n, rows)
        step = 16 * tiling.consumers * max(tiling.columns / 2, matrix.decode_clocks)
        for splits in _SPLITS:
            steps = ceil_div(depth, splits)
            if splits > 1 and (ceil_div(depth, steps) < splits or tiles * splits > gpu.processors):
                continue
            ending = 1000 + 8 * tiling.columns + (splits > 1) * (1000 + 16 * tiling.columns)
            clocks = ceil_div(tiles, gpu.processors) * (steps * step + ending)
            yield Choice(clocks, tiling, steps * WARP_DEPTH)


def choose(gpu: Gpu, matrix: Matrix, rows: int) -> Choice:
    if FORCED:
        tokens, consumers, _, _, _, blocks, splits = FORCED
        tiling = Tiling(64, tokens, consumers, blocks=blocks, staging_bytes=16 << 10)
        return Choice(0, tiling, WARP_DEPTH * ceil_div(matrix.k, WARP_DEPTH * splits))
    return min(_choices(gpu, matrix, rows), key=lambda choice: choice.clocks)


def tiling_for_groups(rows: int) -> Tiling:
    """For groups of about so many rows at most."""
    if FORCED:
        return Tiling(64, *FORCED[:2])
    return min(_TILINGS, key=lambda t: ceil_div(rows, t.columns) * (t.columns + 48))


def mainloop(p: Builder, matrix: Matrix, dtype: DType, tiling: Tiling, inputs: Part) -> Part:
    sums = mma(p, dtype, tiling.rows, tiling.columns)
    extra = ", ".join(map(str, FORCED[2:5] or (8, 2, 2)))
    ctype = (
        f"QuantizedMainloop<{matrix.traits}, {sums}, {tiling.consumers}, {inputs.ctype}, {extra}>"
    )
    return Part(ctype, struct(inputs.argument, matrix.argument(p)))


def multiply(p: Builder, x: Ref, matrix: Matrix, output: Ref) -> None:
    _, tiling, share = choose(p.gpu, matrix, x.shape[0])
    launch(
        p,
        Kernel("quant/many_rows.cu", "quantized_product", matrix.prelude),
        tiling,
        mainloop(p, matrix, x.dtype, tiling, tma_loader(p, [x], tiling.columns, False)),
        split_k(tiling, matrix.n, x.shape[0], matrix.k, share),
        epilogue_loop("y", [output], float32, y=Sums(float32)),
        transposed=True,
    )
