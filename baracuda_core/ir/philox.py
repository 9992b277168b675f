"""The NumPy twin of kernels_cu/include/philox.cuh."""

from math import prod
from typing import Any

import numpy as np

from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.ir.functions import Array

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW = 0xFFFFFFFF


def philox(counter: list[Array], key0: Any, key1: Any) -> Array:
    """Philox4x32-10 on four arrays of counter words, under one key or arrays of uint64 keys.

    The result's last axis holds four words.
    """
    c: list[Array] = [np.asarray(word, np.uint64) for word in np.broadcast_arrays(*counter)]
    for _ in range(10):
        p0, p1 = _MULTIPLIERS[0] * c[0], _MULTIPLIERS[1] * c[2]
        c = [p1 >> 32 ^ c[1] ^ key0, p1 & _LOW, p0 >> 32 ^ c[3] ^ key1, p0 & _LOW]
        key0, key1 = key0 + _KEY_STEPS[0] & _LOW, key1 + _KEY_STEPS[1] & _LOW
    return np.stack(c, -1).astype(np.uint32)


def words(key: Array, shape: Shape) -> Array:
    """The first words of a key's stream."""
    key0, key1, *calls = key.view(np.uint32)
    blocks = np.arange(ceil_div(prod(shape), 4), dtype=np.uint64)
    stream = philox([blocks & _LOW, blocks >> 32, *calls], int(key0), int(key1))
    return stream.reshape(-1)[: prod(shape)].reshape(shape)
