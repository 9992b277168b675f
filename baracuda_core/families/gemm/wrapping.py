"""Products of integers of any width, which wrap as NumPy's do."""

import numpy as np

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.ir.functions import Array
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

_SIDE, _THREADS = 64, 256  # of wrapping.cu
_LEAST_SIDE = 8  # of a result that is worth a tile
_LEAST_TILES, _MOST_DEPTH = 16, 4096  # a tile's depth is not split among blocks
_TENSOR_CORE_SIDE = 256


def _on_host(output: Array, a: Array, b: Array) -> None:
    np.copyto(output, a.astype(output.dtype) @ b.astype(output.dtype))


def _multiply(p: Builder, output: Ref, a: Ref, b: Ref) -> None:
    (batch, m, n), depth = output.shape, a.shape[2]
    tiles = batch * ceil_div(m, _SIDE) * ceil_div(n, _SIDE)
    large = batch == 1 and min(m, n, depth) >= _TENSOR_CORE_SIDE
    if p.on_host:
        p.host(_on_host, output, a, b)
    elif large and a.dtype.itemsize == 1 and output.dtype.itemsize <= 4:
        p.copy(output, p.ops.int8_gemm(a.select(0, 0), b.select(0, 0), out_dtype=dtypes.int32))
    elif min(m, n) < _LEAST_SIDE or (tiles < _LEAST_TILES and depth > _MOST_DEPTH):
        compute = dtypes.UINT_OF_SIZE[max(output.dtype.itemsize, 4)]
        reduce(p, SUM, "a * b", [2], output, None, compute, a=a.unsqueeze(3), b=b.unsqueeze(1))
    else:
        name = f"wrapping_product<{a.dtype.ctype}, {output.dtype.ctype}>"
        factors = struct(a, *a.strides, m), struct(b, *b.mT.strides, n)
        kernel = Kernel("gemm/wrapping.cu", name)
        p.launch(kernel, tiles, _THREADS, *factors, depth, output, *output.strides)


def wrapping_product(p: Builder, output: Ref, a: Ref, b: Ref, epilogue: Epilogue) -> None:
    """As `gemm` takes them. `output` may be wider than the operands."""
    if not output.size:
        return
    batch = output.shape[0] if output.ndim == 3 else 1
    output, a, b = (x.broadcast_to((batch, *x.shape[-2:])) for x in (output, a, b))
    product = output if epilogue.is_empty else p.empty(output.shape, output.dtype)
    if a.size:
        _multiply(p, product, a, b)
    epilogue.apply(p, output, product if a.size else 0)
