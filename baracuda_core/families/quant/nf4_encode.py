"""nf4_quantize. Each rounding is the one that bitsandbytes makes on a CPU, in float32."""

from functools import cache

import numpy as np

from baracuda_core.backends.arguments import Packed, i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import float32, float64, uint8
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.constants import constant_vector
from baracuda_core.families.quant.nf4 import LEVELS
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

_BLOCK_SIZES = [32 << i for i in range(8)]
_THREADS, _RUN = 256, 16  # a thread's weights; a block of threads holds the largest block of them
_NESTED_BLOCK, _BINS = 256, 65535
_LEAST_DIVISOR = np.float32(1e-38)
_HOST_WEIGHTS = 2**20  # at a time


def _midpoints(levels: Array) -> Array:
    middle: Array = (levels[:-1] + levels[1:]) / 2
    return middle


_BOUNDS = _midpoints(np.array(LEVELS, np.float32))


@cache
def _dynamic_levels() -> Array:
    """The 8-bit dynamic type (Dettmers, 2016): decade n, of seven, has 2^n levels of each sign."""
    tenth, positive = np.float32(0.1), []
    for n in range(7):
        # As torch.linspace steps, from the nearer end and with one rounding.
        i, step = np.arange(2**n + 1), np.float64((1 - tenth) / 2**n)
        edges = np.where(i < len(i) // 2, tenth + step * i, 1 - step * i[::-1])
        positive += [*_midpoints(edges.astype(np.float32)) * np.float32(10.0 ** (n - 6))]
    return np.array([*-np.array(positive[::-1]), 0, *positive, 1], np.float32)


def infer(x: Spec, blocksize: int, compress_statistics: bool) -> list[Spec | None]:
    checks.one_of(_BLOCK_SIZES, blocksize=blocksize)
    packed, blocks = Spec((ceil_div(x.size, 2), 1), uint8), ceil_div(x.size, blocksize)
    if not compress_statistics:
        return [packed, Spec((blocks,), float32), None, None, None]
    nested = (ceil_div(blocks, _NESTED_BLOCK),), (256,), ()
    return [packed, Spec((blocks,), uint8), *(Spec(shape, float32) for shape in nested)]


def _in_blocks(values: Array, size: int) -> tuple[Array, Array]:
    """Padded with zeros, and the largest magnitude of each."""
    blocks = np.pad(values, (0, -len(values) % size)).reshape(-1, size)
    return blocks, np.abs(blocks).max(1)


def _encode_on_host(x: Array, size: int, packed: Array, absmax: Array) -> None:
    x = x.reshape(-1)
    for start in range(0, len(x), _HOST_WEIGHTS):
        some = cast(x[start : start + _HOST_WEIGHTS], float32)
        blocks, peaks = _in_blocks(some, size)
        divisors = np.maximum(peaks, _LEAST_DIVISOR)
        scaled = blocks * (1 / divisors)[:, None]
        if len(some) % size:  # a short block is divided, and stores its divisor
            scaled[-1], peaks[-1] = blocks[-1] / divisors[-1], divisors[-1]
        codes = np.searchsorted(_BOUNDS, scaled.reshape(-1)).astype(np.uint8)
        pairs = (codes[::2] << 4 | codes[1::2])[: ceil_div(len(some), 2)]
        packed[start // 2 :][: len(pairs), 0], absmax[start // size :][: len(peaks)] = pairs, peaks


def _compress_on_host(absmax: Array, offset: Array, codes: Array, nested_absmax: Array) -> None:
    blocks, peaks = _in_blocks(absmax - offset, _NESTED_BLOCK)
    scaled = np.clip(blocks * (1 / peaks)[:, None], -1, 1)
    bins = np.floor(((scaled + 1).astype(np.float64) * (_BINS / 2) + 0.5).astype(np.float32))
    found = np.searchsorted(_midpoints(_dynamic_levels()), 2 * bins / _BINS - 1)
    codes[:], nested_absmax[:] = np.where(peaks[:, None] == 0, 0, found).flat[: len(codes)], peaks


def plan(
    p: Builder,
    x: Ref,
    blocksize: int,
    packed: Ref,
    absmax: Ref,
    nested_absmax: Ref | None,
    nested_quant_map: Ref | None,
    nested_offset: Ref | None,
) -> None:
    peaks = p.empty(absmax.shape, float32) if nested_absmax else absmax
    if p.on_host:
        p.host(_encode_on_host, x, blocksize, packed, peaks)
    else:
        p.launch(
            Kernel("quant/nf4_encode.cu", f"nf4_encode<{x.dtype.ctype}, {_RUN}>"),
            ceil_div(x.size, _THREADS * _RUN),
            _THREADS,
            *(p.dense(x), x.size, i32(blocksize), Packed(_BOUNDS.tobytes(), 4), packed, peaks),
        )
    if not (nested_absmax and nested_quant_map and nested_offset):
        return
    p.copy(nested_quant_map, constant_vector(p, _dynamic_levels().tolist(), float64))
    mean = {"finish": "total / count", "count": float(max(peaks.size, 1))}
    reduce(p, SUM, "x", [0], nested_offset, compute=float64, x=peaks, **mean)
    if p.on_host:
        p.host(_compress_on_host, peaks, nested_offset, absmax, nested_absmax)
    else:
        kernel = Kernel("quant/nf4_encode.cu", f"compress_absmax<{_NESTED_BLOCK}, {_BINS}>")
        operands = peaks, peaks.size, nested_offset, nested_quant_map, absmax, nested_absmax
        p.launch(kernel, nested_absmax.size, _NESTED_BLOCK, *operands)
