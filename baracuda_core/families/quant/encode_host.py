"""Values to GGUF blocks, in NumPy. quant/encode.cu does the same float32 operations in the same
order, and so writes the same bytes.

A group is the values that share a scale. Arrays are [value of a group, block, group of a block].
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from baracuda_core.ir.functions import Array

_F = np.float32
_TRIALS = 4  # grids on each side of the one that just spans a group, a quarter step apart
_CHUNK = 1 << 16  # values at a time, so that the search stays in the cache


def _groups(blocks: Array, size: int) -> Array:
    return np.ascontiguousarray(blocks.reshape(len(blocks), -1, size).transpose(2, 0, 1))


def _in_order(codes: Array) -> Array:
    return codes.transpose(1, 2, 0).reshape(codes.shape[1], -1).astype(np.int32)


def _pick(x: Array, index: Array, axis: int = 0) -> Array:
    return np.take_along_axis(x, np.expand_dims(index, axis), axis).squeeze(axis)


def _peak(x: Array, axis: int = 0) -> Array:
    """The first value of the largest magnitude, with its sign."""
    return _pick(x, np.abs(x).argmax(axis), axis)


def _over(a: float | Array, b: Array) -> Array:
    """a / b, or 0 where that is not finite."""
    quotient = np.divide(a, b, dtype=_F)
    return np.where(np.isfinite(quotient), quotient, _F(0))


def _nearest(x: Array, low: int, high: int) -> Array:
    return np.asarray(np.fmin(np.fmax(np.rint(x), _F(low)), _F(high)))


def _half(scale: Array, finite: Array | bool = True) -> Array:
    return np.where(finite & ~np.isnan(scale), scale, np.nan).astype(np.float16).view(np.uint8)


def _plane(codes: Array, shift: int, bits: int, run: int) -> Array:
    """`bits` of each code, from bit `shift` up. A byte holds codes that lie `run` apart."""
    fields = (codes.astype(np.uint8) >> shift) & ((1 << bits) - 1)
    fields = fields.reshape(len(codes), -1, 8 // bits, run)
    places = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return np.asarray(np.bitwise_or.reduce(fields << places, 2)).reshape(len(codes), -1)


def _small(bits: int, affine: bool, blocks: Array, finite: Array) -> list[Array]:
    """Q4_0, Q4_1, Q5_0 and Q5_1."""
    x, top = _groups(blocks, 32), (1 << bits) - 1
    if affine:
        low = _pick(x, x.argmin(0))
        d = (_pick(x, x.argmax(0)) - low) / _F(top)
        x, bias, head = x - low, 0.5, [_half(d, finite), _half(low)]
    else:
        d = _peak(x) / _F(-(top + 1) / 2)
        bias, head = top / 2 + 1, [_half(d, finite)]
    # Where 1 / d overflows, d is 0 in float16, and the reference's codes are 0.
    codes = np.trunc(x * _over(1, d) + _F(bias)) * ((d == 0) | np.isfinite(1 / d))
    codes = _in_order(_nearest(codes, 0, top))
    return [*head, *([_plane(codes, 4, 1, 1)] if bits == 5 else []), _plane(codes, 0, 4, 16)]


def _q8(with_sum: bool, blocks: Array, finite: Array) -> list[Array]:
    d = np.abs(blocks).max(1, keepdims=True) / _F(127)
    scaled = blocks * _over(1, d)
    codes = np.trunc(scaled) + np.trunc(2 * (scaled - np.trunc(scaled)))  # ties away from zero
    total = [_half(codes.astype(np.int32).sum(1, keepdims=True).astype(_F) * d)] if with_sum else []
    return [_half(d, finite), *total, codes.astype(np.int8).view(np.uint8)]


def _q8_k(blocks: Array, finite: Array) -> list[Array]:
    inverse = _over(-127, _peak(blocks, 1)[:, None])
    codes = _nearest(blocks * inverse, -127, 127).astype(np.int8)
    sums = codes.reshape(-1, 16, 16).sum(2, dtype=np.int16)
    return [
        part.view(np.uint8) for part in (np.where(finite, _over(1, inverse), np.nan), codes, sums)
    ]


def _fit(x: Array, low: int, high: int) -> tuple[Array, Array]:
    """(s, m) such that x is near s * code - m. Each trial grid assigns codes, and least squares
    then gives s and m. Signed codes have m = 0; otherwise m >= 0, as the format stores it."""
    n, total = _F(len(x)), x.sum(0)
    if low:
        span, shifted, middle = _peak(x), x, _F(0)
    else:
        least = np.minimum(x.min(0), 0)
        span = x.max(0) - least
        shifted, middle = x - (least + span * _F(0.5)), _F(high / 2)
    best = scale = offset = np.zeros_like(total)
    for trial in range(-_TRIALS, _TRIALS + 1):
        codes = _nearest(shifted * _over((low or high) + trial / 4, span) + middle, low, high)
        q, qq, xq = codes.sum(0), (codes * codes).sum(0), (x * codes).sum(0)
        s, m = _over(xq, qq), np.zeros_like(total)
        if not low:
            slope = _over(n * xq - q * total, n * qq - q * q)
            drop = (slope * q - total) / n
            s, m = np.where(drop > 0, slope, s), np.where(drop > 0, drop, m)
        explained = s * xq - m * total  # sum(x * x) less the squared error
        better = explained > best
        best, scale, offset = np.where(better, [explained, s, m], [best, scale, offset])
    return scale, offset


def _unit(values: Array, steps: int) -> Array:
    """A block's peak / steps, in float16. A subnormal is rounded up, or the peak would be cut."""
    unit = _peak(values, 1)[:, None] / _F(steps)
    raised = np.copysign(np.ceil(np.abs(unit) * _F(2**24)) * _F(2**-24), unit)
    return np.where(np.abs(unit) < 2**-14, raised, unit).astype(np.float16).astype(_F)


def _two_level(
    blocks: Array, size: int, codes_range: tuple[int, int], steps_range: tuple[int, int]
) -> tuple[Array, Array, Array, Array, Array]:
    """(d, dmin, scales, mins, codes), such that x is near d * scale * code - dmin * min. Scales
    and mins are rounded down or up, whichever leaves the smaller error."""
    x, signed = _groups(blocks, size), codes_range[0] < 0
    s, m = _fit(x, *codes_range)
    d, dmin = (_unit(v, steps_range[0] or steps_range[1]) for v in (s, m))

    def coded(scales: Array, mins: Array) -> tuple[Array, Array]:
        step, lifted = d * scales, x + dmin * mins
        codes = _nearest(lifted * _over(1, step), *codes_range)
        return codes, np.square(lifted - step * codes).sum(0)

    below = np.floor(_over(s, d)), np.floor(_over(m, dmin))
    best = np.full_like(s, np.inf)
    scales = mins = np.zeros_like(s)
    for up in range(2 if signed else 4):
        a, b = _nearest(below[0] + up % 2, *steps_range), _nearest(below[1] + up // 2, *steps_range)
        error = coded(a, b)[1]
        best, scales, mins = np.where(error < best, [error, a, b], [best, scales, mins])
    codes = _in_order(coded(scales, mins)[0]) - codes_range[0]
    return d, dmin, scales.astype(np.int32), mins.astype(np.int32), codes


def _q2_k(blocks: Array, finite: Array) -> list[Array]:
    d, dmin, scales, mins, codes = _two_level(blocks, 16, (0, 3), (0, 15))
    return [scales | mins << 4, _plane(codes, 0, 2, 32), _half(d, finite), _half(dmin)]


def _q3_k(blocks: Array, finite: Array) -> list[Array]:
    d, _, scales, _, codes = _two_level(blocks, 16, (-4, 3), (-32, 31))
    steps = _plane(scales + 32, 0, 4, 8), _plane(scales + 32, 4, 2, 4)
    return [_plane(codes, 2, 1, 32), _plane(codes, 0, 2, 32), *steps, _half(d, finite)]


def _q45_k(bits: int, blocks: Array, finite: Array) -> list[Array]:
    d, dmin, scales, mins, codes = _two_level(blocks, 32, (0, (1 << bits) - 1), (0, 63))
    steps = [six[:, :4] | six[:, 4:] >> 4 << 6 for six in (scales, mins)]
    steps.append(scales[:, 4:] & 15 | (mins[:, 4:] & 15) << 4)
    fifth = [_plane(codes, 4, 1, 32)] if bits == 5 else []
    return [_half(d, finite), _half(dmin), *steps, *fifth, _plane(codes, 0, 4, 32)]


def _q6_k(blocks: Array, finite: Array) -> list[Array]:
    d, _, scales, _, codes = _two_level(blocks, 16, (-32, 31), (-128, 127))
    return [_plane(codes, 0, 4, 64), _plane(codes, 4, 2, 32), scales, _half(d, finite)]


# (blocks, whether each was finite) -> the fields of each block, as bytes
ENCODERS: dict[str, Callable[[Array, Array], list[Array]]] = {
    "Q4_0": partial(_small, 4, False),
    "Q4_1": partial(_small, 4, True),
    "Q5_0": partial(_small, 5, False),
    "Q5_1": partial(_small, 5, True),
    "Q8_0": partial(_q8, False),
    "Q8_1": partial(_q8, True),
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": partial(_q45_k, 4),
    "Q5_K": partial(_q45_k, 5),
    "Q6_K": _q6_k,
    "Q8_K": _q8_k,
}


def encode(blocks: Array, format: str, output: Array) -> None:
    """From [blocks, values] into [blocks, bytes]."""
    step = _CHUNK // blocks.shape[1]
    for start in range(0, len(blocks), step):
        with np.errstate(all="ignore"):
            chunk = blocks[start : start + step].astype(_F)
            finite: Array = np.isfinite(chunk)
            fields = ENCODERS[format](
                np.where(finite, chunk, 0), np.asarray(finite.all(1, keepdims=True))
            )
        np.concatenate(fields, 1, out=output[start : start + step], casting="unsafe")
