"""The ops on NF4 weights, laid out as bitsandbytes saves them."""

from collections.abc import Mapping
from math import gcd, prod
from typing import Any

from baracuda_core.backends.arguments import Packed, f32, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, float32, uint8
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.quant.matrix import (
    FLOATS,
    MAX_SIZE,
    WARP_DEPTH,
    Matrix,
)
from baracuda_core.families.quant.products import (
    infer_product,
    input_gradient,
    multiply,
    weight_gradient,
)
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise

# The NormalFloat table of QLoRA (Dettmers et al., 2023), to float32's precision.
LEVELS = (
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
)
_LEVEL = " else ".join(f"{level} if code == {i}" for i, level in enumerate(LEVELS)) + " else 0.0"
_TILED_BLOCKS = 64, 128, 256


class Nf4Matrix(Matrix):
    by_rows, fragment_ns = True, 28
    prelude = (
        f"const f32 kLevels[] = {{{', '.join(f'{level}f' for level in LEVELS)}}};\n"
        "struct Levels { static BC_INLINE f32 at(u32 code) { return kLevels[code]; } };"
    )

    def __init__(self, p: Builder, arguments: Mapping[str, Any], n: int, k: int) -> None:
        self.n, self.k, self.offset = n, k, arguments["nested_offset"]
        packed = p.dense(arguments["packed"])
        self.packed, self.absmax = packed.view((packed.size,)), p.dense(arguments["absmax"])
        self.nested = [
            p.dense(ref) for key in ("nested_absmax", "nested_quant_map") if (ref := arguments[key])
        ]
        self.shifts = [arguments[key].bit_length() - 1 for key in ("blocksize", "nested_blocksize")]
        self.blocksize = arguments["blocksize"]
        row_bytes, warp_bytes = (
            n // self.blocksize * self.absmax.dtype.itemsize for n in (k, WARP_DEPTH)
        )
        self.align = aligned_width(VECTOR_BYTES, row_bytes, warp_bytes)

    @property
    def traits(self) -> str | None:
        whole_blocks = self.k and self.k % self.blocksize == 0
        if not (whole_blocks and self.blocksize in _TILED_BLOCKS and self.absmax.size < 2**31):
            return None
        nested, ragged = bool(self.nested), self.absmax.nbytes % VECTOR_BYTES != 0
        offset = ", const f32*" * isinstance(self.offset, Ref)
        return f"Nf4<Levels, {self.blocksize}, {int(nested)}, {self.align}, {int(ragged)}{offset}>"

    def argument(self, p: Builder) -> Packed:
        pointers = self.packed, self.absmax, *(self.nested or (None, None))
        offset = self.offset if isinstance(self.offset, Ref) else f32(self.offset)
        return struct(*pointers, offset, i32(min(self.shifts[1], 31), self.n, self.k))

    def decode_plainly(self, p: Builder, output: Ref, first: int) -> None:
        def table(ref: Ref, seen_as: DType = float32) -> Table:
            return Table(ref, 0, p.bad_index("absmax"), seen_as)

        absmax = self.absmax
        if self.nested:  # a step of its own, so that the product is rounded before the sum
            absmax = p.empty(absmax.shape, float32)
            elementwise(
                p,
                "levels[code] * outer[i >> shift]",
                absmax,
                float32,
                outer=table(self.nested[0]),
                levels=table(self.nested[1]),
                code=Exact(self.absmax),
                i=Position(absmax.shape),
                shift=Exact(self.shifts[1]),
            )
        elementwise(
            p,
            f"at = i + start; code = packed[at >> 1] >> 4 * (1 - (at & 1)) & 15; level = {_LEVEL};"
            "cast(level) * (absmax[at >> shift] + offset)",
            output,
            float32,
            packed=table(self.packed, dtypes.int64),
            absmax=table(absmax),
            i=Position(output.shape),
            start=Exact(first * self.k),
            shift=Exact(self.shifts[0]),
            offset=self.offset,
        )


def _check(arguments: Mapping[str, Any]) -> None:
    packed, absmax, shape = (arguments[key] for key in ("packed", "absmax", "shape"))
    outer, levels = arguments["nested_absmax"], arguments["nested_quant_map"]
    require(all(size >= 0 for size in shape), "'shape' has a negative size")
    for key in ("blocksize", "nested_blocksize"):
        if (size := arguments[key]) < 1 or size & size - 1:
            raise checks.bad_value(key, size, "be a power of two")
    require(
        bool(outer) == bool(levels), "give both 'nested_absmax' and 'nested_quant_map', or neither"
    )
    require(outer or not arguments["nested_offset"], "'nested_offset' needs 'nested_absmax'")
    require(outer or absmax.dtype is not uint8, "a uint8 'absmax' needs 'nested_absmax'")
    checks.dtype(uint8, packed=packed)
    checks.dtype(uint8 if outer else float32, absmax=absmax)
    checks.dtype(float32, nested_absmax=outer, nested_quant_map=levels)
    if isinstance(offset := arguments["nested_offset"], Spec):
        checks.dtype(float32, nested_offset=offset)
        checks.shape((), nested_offset=offset)
    if packed.size != (size := ceil_div(prod(shape), 2)):
        raise ArgumentValueError(f"'packed' has {packed.size} bytes; 'shape' {shape} needs {size}")
    blocks = ceil_div(prod(shape), arguments["blocksize"])
    checks.shape((blocks,), absmax=absmax)
    checks.shape((ceil_div(blocks, arguments["nested_blocksize"]),), nested_absmax=outer)
    checks.shape((256,), nested_quant_map=levels)


def infer_dequantize(arguments: Mapping[str, Any], shape: Shape, dtype: DType) -> Spec:
    _check(arguments)
    checks.dtype(*FLOATS, dtype=dtype)
    return Spec(shape, dtype)


def plan_dequantize(p: Builder, arguments: Mapping[str, Any], output: Ref) -> None:
    """Blocks run on across rows, so these may be cut anew."""
    k = gcd(output.size, 1024)
    n = output.size // k
    Nf4Matrix(p, arguments, n, k).decode(p, output.reshape(n, k))


def infer_matmul(arguments: Mapping[str, Any], x: Spec, shape: Shape) -> Spec:
    require(len(shape) == 2 and max(shape) < MAX_SIZE, "'shape' must be (N, K), each under 2^28")
    _check(arguments)
    return infer_product(x, shape[0], shape[1], "shape")


def plan_matmul(
    p: Builder, sku: Sku, arguments: Mapping[str, Any], x: Ref, shape: Shape, output: Ref
) -> None:
    multiply(p, sku, x, [Nf4Matrix(p, arguments, *shape)], [output])


def _block_sums(ops: Ops, terms: Value, size: int) -> Any:
    """Of row-major runs, the last of which may be short."""
    size = min(size, terms.size) or 1
    padded = ops.pad(terms.reshape(terms.size), (0, -terms.size % size))
    return ops.sum(padded.reshape(padded.size // size, size), 1)


def dequantize_gradient(
    ops: Ops,
    grad: Value,
    packed: Value,
    absmax: Value,
    shape: Shape,
    blocksize: int,
    nested_absmax: Value | None,
    nested_quant_map: Value | None,
    nested_blocksize: int,
) -> dict[str, Any]:
    levels = ops.nf4_dequantize(packed, filled(ops, absmax, 1, float32), shape, blocksize)
    by_block = _block_sums(ops, grad * levels, blocksize)
    if not (nested_absmax and nested_quant_map):
        return {"absmax": by_block}
    codes, blocks = absmax.to(dtypes.int32), ops.arange(absmax.size, device=absmax.device)
    inner = ops.index_select(nested_quant_map, 0, codes)
    outer = ops.index_select(nested_absmax, 0, ops.floor_divide(blocks, nested_blocksize))
    zeros = filled(ops, nested_quant_map, 0)
    return {
        "nested_absmax": _block_sums(ops, by_block * inner, nested_blocksize),
        "nested_quant_map": ops.index_add(zeros, 0, codes, by_block * outer),
        "nested_offset": by_block,
    }


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    packed: Value,
    absmax: Value,
    shape: Shape,
    blocksize: int,
    nested_absmax: Value | None,
    nested_quant_map: Value | None,
    nested_offset: Value | float,
    nested_blocksize: int,
) -> dict[str, Any]:
    parts, found = (packed, absmax, shape, blocksize, nested_absmax, nested_quant_map), {}
    if needs - {"x"}:
        found = dequantize_gradient(ops, weight_gradient(grad, x), *parts, nested_blocksize)
    if "x" in needs:
        weight = ops.nf4_dequantize(*parts, nested_offset, nested_blocksize, grad.dtype)
        found["x"] = input_gradient(grad, weight)
    return found
