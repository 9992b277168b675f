"""Products of FP8 matrices that have a scale for each block of 128 along the summed axis."""

from itertools import product, starmap
from operator import itemgetter
from typing import NamedTuple

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.families.fp8.blocks import BLOCK, LINE
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.schedules.product.launch import launch, mma, require_small
from baracuda_core.schedules.product.loaders import boxes, can_map, tma_loader
from baracuda_core.schedules.product.tiling import Part, Tiling, batch, split_k

_KERNEL = Kernel("gemm/block_scaled.cu", "block_scaled_product")


class Blocks(NamedTuple):
    """An operand as fp8_quantize_blockwise gives it: the summed axis is last."""

    codes: Ref
    scales: Ref
    block: Shape


def dequantized_product(p: Builder, output: Ref, a: Blocks, b: Blocks, epilogue: Epilogue) -> None:
    """output = epilogue(a @ b.T), anywhere. Only a bf16 result is made from bf16 operands."""
    dtype = output.dtype if output.dtype is dtypes.bfloat16 and not p.on_host else dtypes.float32
    x, y = (p.ops.fp8_dequantize_blockwise(*operand, dtype) for operand in (a, b))
    if output.dtype is dtype:
        gemm(p, output, x, y.mT, epilogue)
    else:
        gemm(p, sums := p.empty(output.shape, dtype), x, y.mT)
        epilogue.apply(p, output, sums)


class _Variant(NamedTuple):
    """Times are an H100's, in microseconds."""

    tiling: Tiling
    chain: int  # of block_scaled.cu
    step: float
    step_by_columns: float  # where each column has a scale
    finish: float


def _tiling(rows: int, columns: int, consumers: int) -> Tiling:
    return Tiling(rows, columns, consumers, staging_bytes=consumers * (8 << 10))


_VARIANTS = (
    _Variant(_tiling(128, 128, 2), 1, 0.88, 1.3, 2.0),
    _Variant(_tiling(64, 128, 3), 1, 0.71, 0.87, 1.0),
    _Variant(_tiling(64, 128, 2), 4, 0.48, 0.6, 0.75),
    _Variant(_tiling(64, 64, 2), 4, 0.28, 0.34, 0.4),
    _Variant(_tiling(64, 64, 1), 4, 0.17, 0.2, 0.3),
    _Variant(_tiling(64, 16, 1), 4, 0.15, 0.14, 0.2),
)
_LEAST_SHARE = 8  # steps of a block in split-K


class _Choice(NamedTuple):
    variant: _Variant
    transposed: bool  # b's lines are the accumulator's rows
    splits: int


def _choose(gpu: Gpu, a: Blocks, b: Blocks, may_split: bool) -> _Choice:
    steps = ceil_div(a.codes.shape[1], BLOCK)

    def timed(variant: _Variant, transposed: bool) -> tuple[float, _Choice]:
        left, right = (b, a) if transposed else (a, b)
        tiles = variant.tiling.clusters(left.codes.shape[0], right.codes.shape[0])
        idle = variant.tiling.consumers == 1 and 2 * tiles <= gpu.processors
        splits = 2 if may_split and idle and steps >= 2 * _LEAST_SHARE else 1
        step = variant.step_by_columns if right.block == LINE else variant.step
        time = ceil_div(tiles, gpu.processors) * (steps / splits * step + variant.finish)
        return time, _Choice(variant, transposed, splits)

    return min(starmap(timed, product(_VARIANTS, (False, True))), key=itemgetter(0))[1]


def _loader(p: Builder, operand: Blocks, side: int, sharers: int) -> Part:
    codes, scales = tma_loader(p, [operand.codes], side, False, sharers), operand.scales
    if operand.block == LINE and can_map(scales.mT):
        grouping, argument = boxes(scales.mT, side, 1, 0)
        kind = f"tile::Boxes<{grouping}>"
    else:
        require_small(*map(abs, scales.byte_extent))
        strides = [step * (n > 1) for step, n in zip(scales.strides, scales.shape)]
        kind, argument = "tile::StridedScales", struct(scales, i32(*strides))
    ctype = f"tile::ScaledLoader<{codes.ctype}, {operand.block[0]}, {kind}>"
    return Part(ctype, struct(codes.argument, argument))


def tensor_core_product(p: Builder, output: Ref, a: Blocks, b: Blocks, epilogue: Epilogue) -> None:
    """The same on sm_90a."""
    if not (depth := a.codes.shape[1]):
        epilogue.apply(p, output, 0.0)
        return
    require_small(depth)
    (tiling, chain, *_), transposed, splits = _choose(p.gpu, a, b, not p.prefer.batch_invariant)
    a, b = (b, a) if transposed else (a, b)
    down, across = tiling.cluster
    left, right = _loader(p, a, tiling.height, across), _loader(p, b, tiling.columns, down)
    products = mma(p, a.codes.dtype, tiling.rows, tiling.columns)
    ctype = f"tile::BlockScaledMainloop<{products}, {left.ctype}, {right.ctype}, {chain}>"
    mainloop = Part(ctype, struct(left.argument, right.argument))
    sizes = a.codes.shape[0], b.codes.shape[0], depth
    share = ceil_div(depth, splits * BLOCK) * BLOCK
    scheduler = split_k(tiling, *sizes, share) if splits > 1 else batch(tiling, 1, *sizes)
    loop = epilogue.loop(output, dtypes.float32)
    launch(p, _KERNEL, tiling, mainloop, scheduler, loop, transposed)
