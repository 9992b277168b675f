"""pack_bits and unpack_bits. The bytes that share one packed byte are moved as a single word."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.schedules.formulas import elementwise

# The product sums copies of the word, shifted so that bit 8i lands on bit 56 + i.
_PACK = {
    1: "(word & 0x0101010101010101) * 0x0102040810204080 >> 56",
    4: "word & 0x0f | word >> 4 & 0xf0",
}
# Byte i keeps bit i of its copy, which adding 0x7f carries to the top.
_UNPACK = {
    1: """kept = byte * 0x0101010101010101 & 0x8040201008040201
codes = kept + 0x7f7f7f7f7f7f7f7f >> 7 & 0x0101010101010101
codes * 0xff if signed else codes""",
    4: "codes = (byte | byte << 4) & 0x0f0f; codes | (codes & 0x0808) * 0x1e if signed else codes",
}


def _per_byte(x: Spec, bits: int) -> int:
    require(bits in _PACK, f"'bits' is {bits}; use 1 or 4")
    require(x.ndim > 0, "'x' is 0-d; it needs a last axis")
    return 8 // bits


def _as_words(codes: Ref, size: int) -> Ref | None:
    """Each `size` bytes along the last axis as one integer, if they lie so."""
    *outer, last = codes.strides
    steps = (codes.shape[-1], codes.align, *outer)
    if codes.dtype.itemsize != 1 or last != 1 or any(step % size for step in steps):
        return None
    shape = (*codes.shape[:-1], codes.shape[-1] // size)
    return codes.view(shape, [*(step // size for step in outer), 1], 0, dtypes.UINT_OF_SIZE[size])


def _as_bytes(words: Ref, like: Ref) -> Ref:
    """The leading bytes of each row of dense words."""
    shape = (*words.shape[:-1], words.shape[-1] * words.dtype.itemsize)
    dtype = like.dtype if like.dtype.itemsize == 1 else dtypes.uint8
    return words.view(shape, None, 0, dtype).narrow(-1, 0, like.shape[-1])


def infer_pack(x: Spec, bits: int) -> Spec:
    per_byte = _per_byte(x, bits)
    return Spec((*x.shape[:-1], (x.shape[-1] + per_byte - 1) // per_byte), dtypes.uint8)


def plan_pack(p: Builder, x: Ref, bits: int, output: Ref) -> None:
    per_byte = _per_byte(x, bits)
    if (words := _as_words(x, per_byte)) is None:
        make = p.zeros if x.shape[-1] % per_byte else p.empty
        words = make(output.shape, dtypes.UINT_OF_SIZE[per_byte])
        p.copy(_as_bytes(words, x), x)
    elementwise(p, _PACK[bits], output, words.dtype, word=words)


def infer_unpack(x: Spec, bits: int, signed: bool, count: int | None) -> Spec:
    held = _per_byte(x, bits) * x.shape[-1]
    if count is not None:
        require(0 <= count <= held, f"'count' is {count}, but a row of 'x' holds {held} integers")
    shape = geometry.replaced(x.shape, x.ndim - 1, held if count is None else count)
    return Spec(shape, dtypes.int8 if signed else dtypes.uint8)


def plan_unpack(p: Builder, x: Ref, bits: int, signed: bool, output: Ref) -> None:
    per_byte = _per_byte(x, bits)
    x = x.narrow(-1, 0, geometry.ceil_div(output.shape[-1], per_byte))
    direct = _as_words(output, per_byte)
    words = direct or p.empty(x.shape, dtypes.UINT_OF_SIZE[per_byte])
    elementwise(p, _UNPACK[bits], words, words.dtype, byte=x, signed=signed)
    if direct is None:
        p.copy(output, _as_bytes(words, output))
