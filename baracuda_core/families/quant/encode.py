"""gguf_quantize."""

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.quant.encode_host import ENCODERS, encode
from baracuda_core.families.quant.gguf_blocks import BLOCKS
from baracuda_core.ir.functions import Array

_THREADS = 128


def infer(x: Spec, format: str) -> Spec:
    checks.one_of(ENCODERS, format=format)
    weights, size = BLOCKS[format]
    if not x.ndim or x.shape[-1] % weights != 0:
        raise checks.bad_shape(
            "x", x, f"have a last axis that is a multiple of {weights}, for {format}"
        )
    return Spec((*x.shape[:-1], x.shape[-1] // weights * size), dtypes.uint8)


def on_host(x: Array, format: str) -> Array:
    weights, size = BLOCKS[format]
    output = np.empty((*x.shape[:-1], x.shape[-1] // weights * size), np.uint8)
    encode(x.reshape(-1, weights), format, output.reshape(-1, size))
    return output


def plan(p: Builder, x: Ref, format: str, output: Ref) -> None:
    weights, size = BLOCKS[format]
    group = 16 if format in ("Q2_K", "Q3_K", "Q6_K", "Q8_K") else 32
    name = f"encode<{x.dtype.ctype}, encoders::{format}, {group}, {size}, {_THREADS}>"
    grid = ceil_div(x.size, group * _THREADS)
    p.launch(Kernel("quant/encode.cu", name), grid, _THREADS, p.dense(x), x.size // weights, output)
