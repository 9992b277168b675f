"""Floats with an exponent of their own: the NumPy twin of kernels_cu/include/wide_product.cuh."""

import numpy as np

from baracuda_core.ir.functions import Array

FARTHEST = 2**29  # exponent
_GROUP = 64  # of mantissas, whose product stays in range


def shifted(x: Array, steps: Array) -> Array:
    """x * 2^steps"""
    if x.dtype.kind != "c":
        return np.asarray(np.ldexp(x, steps))
    result = np.empty_like(x)
    result.real, result.imag = np.ldexp(x.real, steps), np.ldexp(x.imag, steps)
    return result


def split(x: Array, scale: Array | int = 0) -> tuple[Array, Array]:
    """The mantissa and the exponent of x * 2^scale."""
    _, shift = np.frexp(np.fmax(abs(x.real), abs(x.imag)))
    exponent = np.clip(scale + shift, -FARTHEST, FARTHEST)
    return shifted(x, -shift), np.where(x == 0, -FARTHEST, exponent)


def products(factors: Array, lengths: Array) -> Array:
    """Of runs of factors that lie end to end. No run is empty."""
    mantissas, exponents = split(factors)
    while len(mantissas) > len(lengths):
        ranks = np.arange(len(mantissas)) - np.repeat(lengths.cumsum() - lengths, lengths)
        starts, lengths = np.flatnonzero(ranks % _GROUP == 0), -(-lengths // _GROUP)
        scale = np.add.reduceat(exponents, starts, dtype=np.int64)
        mantissas, exponents = split(np.multiply.reduceat(mantissas, starts), scale)
    return shifted(mantissas, exponents.astype(np.int32))
