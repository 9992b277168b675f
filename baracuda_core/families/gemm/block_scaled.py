"""Products of FP8 matrices that have a scale for each block of 128 along the summed axis."""

from typing import NamedTuple

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.families.fp8.blocks import BLOCK
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.schedules.product.launch import launch, mma, require_small
from baracuda_core.schedules.product.loaders import tma_loader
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
        gemm(p, product := p.empty(output.shape, dtype), x, y.mT)
        epilogue.apply(p, output, product)


def _choose(gpu: Gpu, a: Blocks, b: Blocks) -> tuple[Tiling, bool, int]:
    return Tiling(128, 128, cluster=(1, 2), staging_bytes=16 << 10), False, 1


def _loader(p: Builder, operand: Blocks, side: int, sharers: int) -> Part:
    codes, scales = tma_loader(p, [operand.codes], side, False, sharers), operand.scales
    strides = [step * (n > 1) for step, n in zip(scales.strides, scales.shape)]
    require_small(*map(abs, scales.byte_extent))
    ctype = f"tile::ScaledLoader<{codes.ctype}, {operand.block[0]}>"
    return Part(ctype, struct(codes.argument, scales, i32(*strides)))


def tensor_core_product(p: Builder, output: Ref, a: Blocks, b: Blocks, epilogue: Epilogue) -> None:
    """The same on sm_90a."""
    if not (depth := a.codes.shape[1]):
        epilogue.apply(p, output, 0.0)
        return
    require_small(depth)
    tiling, transposed, splits = _choose(p.gpu, a, b)
    a, b = (b, a) if transposed else (a, b)
    down, across = tiling.cluster
    left, right = _loader(p, a, tiling.height, across), _loader(p, b, tiling.columns, down)
    types = mma(p, a.codes.dtype, tiling.rows, tiling.columns), left.ctype, right.ctype
    mainloop = Part(
        f"tile::BlockScaledMainloop<{', '.join(types)}>", struct(left.argument, right.argument)
    )
    sizes = a.codes.shape[0], b.codes.shape[0], depth
    share = ceil_div(depth, splits * BLOCK) * BLOCK
    scheduler = split_k(tiling, *sizes, share) if splits > 1 else batch(tiling, 1, *sizes)
    loop = epilogue.loop(output, dtypes.float32)
    launch(p, _KERNEL, tiling, mainloop, scheduler, loop, transposed)
