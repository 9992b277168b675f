"""Operands that give each position a number made from its Philox block."""

import numpy as np

from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.ir import philox
from baracuda_core.ir.functions import Array
from baracuda_core.ir.functions.random import HEADER, open_interval
from baracuda_core.ir.operands import RandomBits


class RandomBits64(RandomBits):
    """A uint64 for each position: two words of the stream, the low one first."""

    header, dtype = HEADER, dtypes.uint64

    def ctype(self, access: str, strides: str) -> str:
        return f"Draws<Bits64, u64, {access}, {strides}>"

    def stream(self, key: Array, count: int) -> Array:
        return philox.words(key, (2 * count,)).view(np.uint64)


class RandomNormal(RandomBits):
    """Positions 2n and 2n + 1 share a radius and an angle, which come from their bits."""

    header = HEADER

    def __init__(self, key: Ref, shape: Shape, dtype: DType) -> None:
        super().__init__(key, shape)
        self.dtype = dtype

    def ctype(self, access: str, strides: str) -> str:
        return f"Draws<Normal{8 * self.dtype.itemsize}, {self.dtype.ctype}, {access}, {strides}>"

    def stream(self, key: Array, count: int) -> Array:
        width = self.dtype.itemsize
        words = philox.words(key, (ceil_div(count, 2), width // 2))
        radius = np.sqrt(-2 * np.log(open_interval(words.view(f"u{width}")[:, 0])))
        turn = words.view(f"i{width}")[:, 1].astype(self.dtype.numpy)
        angle = turn * (np.pi * 2.0 ** (1 - 8 * width))
        return np.stack([radius * np.cos(angle), radius * np.sin(angle)], -1).ravel()


def bits_for(key: Ref, like: Ref) -> RandomBits:
    """As many for each element as its precision can use."""
    return (RandomBits64 if like.dtype is dtypes.float64 else RandomBits)(key, like.shape)
