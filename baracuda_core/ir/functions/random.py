"""From random bits to distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import Array
from baracuda_core.ir.philox import philox

_LOW = 0xFFFFFFFF


def open_interval(bits: Array) -> Array:
    if bits.dtype == np.uint64:
        return np.asarray((bits >> 12) * 2.0**-52 + 2.0**-53)
    return np.asarray(np.minimum(bits.astype(np.float32) * 2.0**-32 + 2.0**-33, 1 - 2.0**-24))


def _up_to(bits: Array, largest: Any) -> Any:
    span = int(largest) % 2**64 + 1
    if bits.dtype == np.uint32:
        return bits.astype(np.int64) * span >> 32
    if span == 2**64:
        return bits.astype(np.int64)
    (a, b), (c, d) = (bits >> 32, bits & _LOW), divmod(span, 2**32)
    middle = a * d + (b * d >> 32)
    return (a * c + (middle >> 32) + ((middle & _LOW) + b * c >> 32)).astype(np.int64)


def _gamma_variate(a: Array, seed: Array) -> Array:
    a, seed = np.broadcast_arrays(a, seed)
    result = np.where(a == 0, 0, np.nan).astype(a.dtype).ravel()
    pending, attempt = np.flatnonzero(a > 0), 0
    while pending.size:
        shape, keys = a.flat[pending], seed.flat[pending]
        bits = philox([np.array(word) for word in (attempt, 0, 0, 0)], keys & _LOW, keys >> 32).T
        logs = np.log((bits.astype(a.dtype) + 0.5) * 2.0**-32)
        angle = bits[1].astype(np.int32).astype(a.dtype) * (np.pi * 2.0**-31)
        x, d = np.sqrt(-2 * logs[0]) * np.cos(angle), np.where(shape < 1, shape + 1, shape) - 1 / 3
        t = x / np.sqrt(9 * d)
        result[pending] = d * (1 + t) ** 3 * np.where(shape < 1, np.exp(logs[3] / shape), 1)
        bound = x * x / 2 + d * (3 * (np.log1p(t) - t) - t * t * (3 + t))
        pending, attempt = pending[(t <= -1) | (logs[2] >= bound)], attempt + 1
    return result.reshape(a.shape)


HEADER = "functions/random.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "gamma_variate": _gamma_variate,
    "log_unit_approx": np.log,
    "open_interval": open_interval,
    "unit_interval64": lambda bits: (bits >> 11) * 2.0**-53,
    "up_to": _up_to,
}
