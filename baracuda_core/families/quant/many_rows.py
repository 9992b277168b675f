"""The product of dozens of rows or more and a quantised matrix, on wgmma: see mainloop.cuh.

Times are estimates in nanoseconds, fitted on an H100. Only their order matters.
"""

from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu, Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.quant.matrix import WARP_DEPTH, Matrix
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import launch, mma
from baracuda_core.schedules.product.loaders import has_tma, tma_loader
from baracuda_core.schedules.product.tiling import Part, Tiling, split_k, stream_k

# Rows of x, and consumers. Each is a kernel to compile, so there are few.
_SHAPES = (*((rows, 1) for rows in (32, 64, 128)), *((32 * i, 2) for i in range(1, 9)))
_TILINGS = [Tiling(64, *shape, staging_bytes=16 << 10) for shape in _SHAPES]
_FRAGMENTS = WARP_DEPTH // 16  # in a step
_SLOW_FRAGMENT_NS = 50
_CLEARING_NS = 3000  # of the flags of stream-K, which also keeps launches from overlapping
_MOST_SHARES = 4  # of a tile in stream-K: one block adds them all


class Choice(NamedTuple):
    ns: float
    tiling: Tiling
    share: int  # of the steps along K, for each block
    streams: bool = False  # stream-K; else the blocks of a cluster split a tile


def serves(p: Builder, matrix: Matrix, dtype: DType, rows: int, matrices: int = 1) -> bool:
    """Whether it beats mma.sync, which takes several matrices at once, and decodes whole runs."""
    few = 64 if matrix.fragment_ns > _SLOW_FRAGMENT_NS else 32 if matrices > 1 else 16
    return has_tma(p) and dtype is not float32 and (rows > few or p.prefer.batch_invariant)


def _step_ns(matrix: Matrix, tiling: Tiling) -> float:
    """Decoding hides little behind the products, and a lone consumer hides none of its latency."""
    alone = 8 * (tiling.consumers == 1)
    return _FRAGMENTS * tiling.consumers * (matrix.fragment_ns + alone + 0.195 * tiling.columns)


def _choices(gpu: Gpu, matrix: Matrix, rows: int) -> Iterator[Choice]:
    depth, blocks = ceil_div(matrix.k, WARP_DEPTH), gpu.processors
    for tiling in _TILINGS:
        tiles, step = tiling.clusters(matrix.n, rows), _step_ns(matrix, tiling)
        passing = 5 * tiling.consumers * tiling.columns  # a tile's sums, to memory or another block
        whole = depth * step + passing
        yield Choice(ceil_div(tiles, blocks) * whole, tiling, depth)
        for splits in 2, 4:
            share = ceil_div(depth, splits)
            # A cluster lies within a GPC, and those leave SMs over for clusters of four.
            room = blocks if splits == 2 else blocks * 7 // 8
            if ceil_div(depth, share) == splits and tiles * splits <= room:
                yield Choice(share * step + 1.25 * passing + 300, tiling, share)
        waves, left = divmod(tiles, blocks)
        share = max(ceil_div(left * depth, blocks), ceil_div(depth, _MOST_SHARES))
        if left and share < depth:
            joining = _CLEARING_NS + (1 + ceil_div(depth, share)) * passing
            # It must win clearly, since blocks at different depths share less of x in L2.
            yield Choice(1.05 * (waves * whole + share * step + joining), tiling, share, True)


def choose(gpu: Gpu, matrix: Matrix, rows: int, may_split: bool = True) -> Choice:
    whole = ceil_div(matrix.k, WARP_DEPTH)
    allowed = (x for x in _choices(gpu, matrix, rows) if may_split or x.share == whole)
    return min(allowed, key=lambda choice: choice.ns)


def _loses_to_dense(p: Builder, matrix: Matrix, rows: int, ns: float) -> bool:
    """Whether writing the weights out for a dense product takes less. A long kernel of ours draws
    so much power that it runs a sixth slower than it is estimated to."""
    if p.prefer.batch_invariant:
        return False
    weights = matrix.n * matrix.k / p.gpu.processors
    decoding = weights * max(0.11, matrix.fragment_ns / 1000)
    return 3000 + decoding + weights * max(0.1, rows / 2900) < 1.16 * ns


def tiling_for_groups(p: Builder, experts: Matrix, share: int) -> Tiling | None:
    """For stacked `experts` that have `share` rows each on average, or None if a dense product is
    faster. A tile has room for two standard deviations of a Poisson count more."""
    rows, steps = share + 2 * isqrt(share), ceil_div(experts.k, WARP_DEPTH)
    ns, tiling = min(
        (tiling.clusters(experts.n, rows) * steps * _step_ns(experts, tiling), tiling)
        for tiling in _TILINGS
        if tiling.consumers == 2
    )
    return None if _loses_to_dense(p, experts, rows, ns / p.gpu.processors) else tiling


def mainloop(p: Builder, matrix: Matrix, dtype: DType, tiling: Tiling, inputs: Part) -> Part:
    sums = mma(p, dtype, tiling.rows, tiling.columns)
    ctype = f"QuantizedMainloop<{matrix.traits}, {sums}, {tiling.consumers}, {inputs.ctype}>"
    return Part(ctype, struct(inputs.argument, matrix.argument(p)))


def multiply(p: Builder, x: Ref, matrix: Matrix, output: Ref) -> None:
    rows = x.shape[0]
    ns, tiling, share, streams = choose(p.gpu, matrix, rows, not p.prefer.batch_invariant)
    if _loses_to_dense(p, matrix, rows, ns):
        raise Refused("a dense product is faster for so many rows")
    if streams:
        scheduler = stream_k(p, tiling, matrix.n, rows, matrix.k, WARP_DEPTH, share)
    else:
        scheduler = split_k(tiling, matrix.n, rows, matrix.k, WARP_DEPTH * share)
    launch(
        p,
        Kernel("quant/many_rows.cu", "quantized_product", matrix.prelude),
        tiling,
        mainloop(p, matrix, x.dtype, tiling, tma_loader(p, [x], tiling.columns, False)),
        scheduler,
        epilogue_loop("y", [output], float32, y=Sums(float32)),
        transposed=True,
    )
