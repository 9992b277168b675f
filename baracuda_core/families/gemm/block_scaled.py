"""Products of FP8 matrices that have a scale for each block of 128 along the summed axis."""

from typing import NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import Shape
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.planner import gemm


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
