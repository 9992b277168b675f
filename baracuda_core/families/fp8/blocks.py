"""FP8 codes with a float32 scale for each block of a matrix."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from baracuda_core.backends.arguments import f32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import pack_along
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape, ceil_div, contiguous_strides
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.fp8.casts import largest
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.alignment import has_aligned_rows
from baracuda_core.schedules.formulas import elementwise

BLOCK = 128
LINE, SQUARE = (1, BLOCK), (BLOCK, BLOCK)
_THREADS = 256
_PACK = 8
# The least power of two for which a scale and its inverse are normal floats. Cotangents are
# quantised too, and a higher floor would flush small ones.
_LEAST_AMAX = 2.0**-117


def scales_shape(name: str, tensor: Spec, block: Shape) -> Shape:
    """Blocks of one row need no axis of rows."""
    if len(block) != 2 or min(block) < 1:
        raise checks.bad_value("block", block, "be two positive sizes")
    checks.min_rank(1 if block[0] == 1 else 2, **{name: tensor})
    *batch, columns = tensor.shape
    if block[0] != 1:
        batch[-1] = ceil_div(batch[-1], block[0])
    return (*batch, ceil_div(columns, block[1]))


def infer_quantized(x: Spec, block: Shape) -> tuple[Spec, Spec]:
    checks.one_of((LINE, SQUARE), block=block)
    shape, strides = scales_shape("x", x, block), None
    if block == LINE:  # a product loads the scales of many rows at once
        step, *others = contiguous_strides((shape[-1], *shape[:-1]))
        strides = (*others, step)
    return Spec(x.shape, dtypes.e4m3), Spec(shape, dtypes.float32, strides)


def quantize_on_host(x: Array, block: Shape) -> tuple[Array, Array]:
    limit, amax = np.float32(largest(dtypes.e4m3)), np.abs(x)
    axes = [(d, block[d]) for d in (-1, -2) if block[d] > 1]
    for d, size in axes:
        amax = np.maximum.reduceat(amax, np.arange(0, x.shape[d], size), d)
    amax = np.maximum(amax, np.float32(_LEAST_AMAX))
    factors = limit / amax
    for d, size in axes:
        factors = factors.take(np.arange(x.shape[d]) // size, d)
    return x * factors, amax / limit


def plan_quantized(p: Builder, x: Ref, block: Shape, codes: Ref, scales: Ref) -> None:
    """The codes' rows and the scales may have any pitch."""
    if not x.size:
        return
    transposes = x.ndim > 1 and x.strides[-2] == 1 and x.strides[-1] != 1 and x.shape[-2] > 1
    kept = x.ndim - 2 if transposes or block == SQUARE else 0  # rows join where they can
    x, codes, scales = (
        ref.reshape(prod(ref.shape[:kept]), prod(ref.shape[kept:-1]), ref.shape[-1])
        for ref in (x, codes, scales)
    )
    if transposes:
        x, scales = x.mT, scales.mT
    if x.strides[-1] != 1:
        x = p.dense(x)
    batch, rows, columns = x.shape
    aligned = has_aligned_rows(x) and columns % _PACK == 0 and pack_along(codes, -1, _PACK) == _PACK
    flags = ", ".join(str(int(flag)) for flag in (block == SQUARE, transposes, aligned))
    p.launch(
        Kernel("fp8/blocks.cu", f"quantize_blocks<{x.dtype.ctype}, {flags}>"),
        batch * ceil_div(rows, BLOCK) * ceil_div(columns, BLOCK),
        _THREADS,
        *(struct(x, *x.strides[:2]), rows, columns, f32(largest(dtypes.e4m3)), f32(_LEAST_AMAX)),
        *(struct(codes, *codes.strides[:2]), struct(scales, *scales.strides)),
        overlaps=True,
    )


def infer_dequantized(codes: Spec, scales: Spec, block: Shape, dtype: DType) -> Spec:
    checks.dtype(*dtypes.GROUPS["floats"], scales=scales, dtype=dtype)
    checks.shape(scales_shape("codes", codes, block), scales=scales)
    return codes.like(dtype)


def _runs(length: int, size: int) -> Iterator[tuple[int, int, int]]:
    """The first block, the count and the size of the whole blocks, and then of the ragged one."""
    count, rest = divmod(length, size)
    return (run for run in ((0, count, size), (count, 1, rest)) if 0 not in run[1:])


def plan_dequantized(p: Builder, codes: Ref, scales: Ref, block: Shape, output: Ref) -> None:
    """Where blocks are alike, they are two more axes, along which the scales broadcast."""
    if codes.ndim == 1:
        codes, scales, output = (ref.unsqueeze(0) for ref in (codes, scales, output))
    for runs in product(*map(_runs, codes.shape[-2:], block)):
        (top, down, height), (left, across, width) = runs
        x, y = (
            ref.narrow(-2, top * block[0], down * height)
            .narrow(-1, left * block[1], across * width)
            .reshape(*ref.shape[:-2], down, height, across, width)
            for ref in (codes, output)
        )
        scale = scales.narrow(-2, top, down).narrow(-1, left, across).unsqueeze(-1).unsqueeze(-3)
        elementwise(p, "x * scale", y, output.dtype.wide, x=x, scale=scale)


def scales_gradient(ops: Ops, grad: Value, codes: Value, block: Shape) -> Value:
    """From `grad`, the gradient of codes * scales."""
    shape = scales_shape("codes", codes, block)
    terms = grad.to(grad.dtype.wide) * codes.to(grad.dtype.wide)
    terms = terms if terms.ndim > 1 else terms.unsqueeze(0)
    *batch, rows, columns = terms.shape
    down, across = ceil_div(rows, block[0]), ceil_div(columns, block[1])
    padded = ops.pad(terms, (0, across * block[1] - columns, 0, down * block[0] - rows))
    sums: Value = ops.sum(padded.reshape(*batch, down, block[0], across, block[1]), (-3, -1))
    return sums.reshape(*shape)


def dequantized_gradient(ops: Ops, grad: Value, codes: Value, block: Shape) -> dict[str, Value]:
    return {"scales": scales_gradient(ops, grad, codes, block)}
