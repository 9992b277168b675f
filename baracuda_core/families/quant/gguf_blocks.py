"""GGUF's block formats: their sizes, their tables, and their decoding on the CPU."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.base.extras import need
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array


class Block(NamedTuple):
    weights: int
    bytes: int


_SIZES = {
    1: {"F32": 4, "F16": 2, "BF16": 2},
    32: {"Q4_0": 18, "Q4_1": 20, "Q5_0": 22, "Q5_1": 24, "Q8_0": 34, "Q8_1": 36}
    | {"IQ4_NL": 18, "MXFP4": 17},
    64: {"NVFP4": 36},
    256: {"Q2_K": 84, "Q3_K": 110, "Q4_K": 144, "Q5_K": 176, "Q6_K": 210, "Q8_K": 292}
    | {"IQ1_S": 50, "IQ1_M": 56, "IQ2_XXS": 66, "IQ2_XS": 74, "IQ2_S": 82, "IQ3_XXS": 98}
    | {"IQ3_S": 110, "IQ4_XS": 136, "TQ1_0": 54, "TQ2_0": 66},
}
BLOCKS = {name: Block(n, size) for n, sizes in _SIZES.items() for name, size in sizes.items()}
# What the gguf package does not decode: a float scale of this size, and i8 codes from byte 4 on.
_SCALED_BYTES = {"Q8_1": 2, "Q8_K": 4}
_CHUNK_WEIGHTS = 2**18  # so that the decoder's temporaries stay in cache


def block_of(format: str) -> Block:
    checks.one_of(BLOCKS, format=format)
    return BLOCKS[format]


def has_grid(format: str) -> bool:
    return format.startswith(("IQ1", "IQ2", "IQ3"))


@cache
def grid_source(format: str) -> str:
    """The struct Grid of gguf_tables.cuh."""
    kind: Any = getattr(need("gguf").quants, format)
    kind.init_grid()
    points = (kind.grid - min(kind.grid.min(), 0)).astype(np.uint8).ravel()
    words = ",".join(map(hex, points.view("<u4")))
    return (
        f"const u32 kGrid[] = {{{words}}};\n"
        "struct Grid { static BC_INLINE u32 word(u32 i) { return kGrid[i]; } };"
    )


def _decoded(blocks: Array, format: str) -> Array:
    values: Array
    if size := _SCALED_BYTES.get(format):
        codes = blocks[:, 4 : 4 + BLOCKS[format].weights].view(np.int8)
        values = blocks[:, :size].view(f"<f{size}").astype(np.float32) * codes
    else:
        gguf = need("gguf")
        values = gguf.quants.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[format])
    return values.reshape(len(blocks), -1)


def decode_on_host(blocks: Array, format: str, into: Array | None = None) -> Array:
    """[blocks, weights] in float32, or in the memory and dtype of a dense array."""
    block = BLOCKS[format]
    blocks = np.ascontiguousarray(blocks).reshape(-1, block.bytes)
    shape, step = (len(blocks), block.weights), _CHUNK_WEIGHTS // block.weights
    values = np.empty(shape, np.float32) if into is None else into.reshape(shape)
    for first in range(0, len(blocks), step):
        values[first : first + step] = _decoded(blocks[first : first + step], format)
    return values
