"""The ops on GGUF blocks."""

from math import gcd
from typing import Any

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.quant import gguf_blocks
from baracuda_core.families.quant.gguf_blocks import block_of
from baracuda_core.families.quant.matrix import (
    FLOATS,
    WARP_DEPTH,
    Matrix,
    check_sizes,
)
from baracuda_core.families.quant.products import infer_product, input_gradient, multiply

_UNQUANTISED = {"F32": dtypes.float32, "F16": dtypes.float16, "BF16": dtypes.bfloat16}
_LIGHT = "Q4_0", "Q4_1", "Q4_K", "Q2_K", "TQ2_0"  # a code is one field of a byte


class GgufMatrix(Matrix):
    by_rows = True

    def __init__(self, p: Builder, blocks: Ref, format: str) -> None:
        self.blocks, self.format = p.dense(blocks), format
        self.n, self.k = blocks.shape[0], row_length(blocks, format)
        block = block_of(format)
        warp_bytes = WARP_DEPTH // block.weights * block.bytes
        self.align = aligned_width(VECTOR_BYTES, blocks.shape[1], warp_bytes)
        self.ragged = blocks.size % VECTOR_BYTES != 0
        if gguf_blocks.has_grid(format) or format == "TQ1_0":  # a lane decodes all of each run
            self.fragment_ns = 110
        elif format not in _LIGHT:
            self.fragment_ns = 46
        if gguf_blocks.has_grid(format) and not p.on_host:
            self.prelude = gguf_blocks.grid_source(format)

    @property
    def traits(self) -> str | None:
        if self.format in _UNQUANTISED or not self.k:
            return None
        block = self.format + "<Grid>" * bool(self.prelude)
        return f"Gguf<{block}, {self.align}, {int(self.ragged)}>"

    @property
    def suits_bulk(self) -> bool:
        return super().suits_bulk and not self.ragged

    def argument(self, p: Builder) -> Packed:
        return struct(self.blocks, i32(self.n), i32(self.k))

    def decode_plainly(self, p: Builder, output: Ref, first: int) -> None:
        blocks = self.blocks.narrow(0, first, output.shape[0])
        if dtype := _UNQUANTISED.get(self.format):
            p.copy(output, blocks.view(output.shape, dtype=dtype))
        else:
            p.host(gguf_blocks.decode_on_host, blocks, self.format, output)


def row_length(blocks: Spec, format: str, name: str = "blocks") -> int:
    """In weights."""
    block = block_of(format)
    checks.dtype(dtypes.uint8, **{name: blocks})
    if not blocks.ndim or blocks.shape[-1] % block.bytes:
        rule = f"have rows of whole blocks of {format}, which have {block.bytes} bytes"
        raise checks.bad_shape(name, blocks, rule)
    return blocks.shape[-1] // block.bytes * block.weights


def infer_dequantize(blocks: Spec, format: str, dtype: DType) -> Spec:
    checks.dtype(*FLOATS, dtype=dtype)
    return Spec((*blocks.shape[:-1], row_length(blocks, format)), dtype)


def plan_dequantize(p: Builder, blocks: Ref, format: str, output: Ref) -> None:
    """Rows are cut anew, so that tiles are full whatever the shape."""
    k = gcd(output.size, 1024)
    n = output.size // k
    GgufMatrix(p, blocks.reshape(n, blocks.size // n), format).decode(p, output.reshape(n, k))


def infer_matmul(x: Spec, blocks: Spec, format: str, *, name: str = "blocks") -> Spec:
    k = row_length(blocks, format, name)
    checks.axes("N, row bytes", **{name: blocks})
    check_sizes(name, blocks, blocks.shape[0], k)
    return infer_product(x, blocks.shape[0], k, name)


def plan_matmul(p: Builder, sku: Sku, x: Ref, blocks: Ref, format: str, output: Ref) -> None:
    multiply(p, sku, x, [GgufMatrix(p, blocks, format)], [output])


def gradient(ops: Ops, grad: Value, blocks: Value, format: str) -> Value:
    return input_gradient(grad, ops.gguf_dequantize(blocks, format, grad.dtype))


def infer_swiglu(x: Spec, gate: Spec, up: Spec, format: str) -> Spec:
    result = infer_matmul(x, gate, format, name="gate")
    checks.dtype(gate.dtype, up=up)
    checks.shape(gate.shape, up=up)
    return result


def plan_swiglu(p: Builder, sku: Sku, x: Ref, gate: Ref, up: Ref, format: str, output: Ref) -> None:
    multiply(p, sku, x, [GgufMatrix(p, blocks, format) for blocks in (gate, up)], [output])


def swiglu(ops: Ops, x: Value, gate: Value, up: Value, format: str) -> Any:
    return ops.silu_mul(ops.gguf_matmul(x, gate, format), ops.gguf_matmul(x, up, format))
