"""A batch of signals, as cuFFT's advanced data layout describes it."""

from math import prod
from typing import NamedTuple

from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape

MAX_RANK = 3


class Side(NamedTuple):
    """Point (x, y, z) of signal b lies at
    b * distance + ((x * embed[1] + y) * embed[2] + z) * stride."""

    embed: Shape
    stride: int
    distance: int
    dtype: DType


class Batch(NamedTuple):
    """One call of the library. A complex side that faces a real one holds half of the last axis."""

    lengths: Shape
    signals: int
    source: Side
    target: Side

    def shape_of(self, side: Side) -> Shape:
        halved = side.dtype.kind == "complex" and self.source.dtype is not self.target.dtype
        last = self.lengths[-1] // 2 + 1 if halved else self.lengths[-1]
        return (self.signals, *self.lengths[:-1], last)

    def is_dense(self, side: Side) -> bool:
        _, *signal = self.shape_of(side)
        return side == (tuple(signal), 1, prod(signal), side.dtype)


def side_of(ref: Ref, rank: int) -> Side | None:
    """For signals along the last `rank` axes. None if the library cannot address them."""
    signal = ref.shape[-rank:]
    if ref.align < ref.dtype.complex.itemsize:  # real data too is accessed in pairs
        return None
    if ref.is_contiguous:
        return Side(signal, 1, prod(signal), ref.dtype)
    count = ref.size // prod(signal)
    strides = geometry.reshaped_strides(ref.shape, ref.strides, (count, *signal))
    if strides is None or min(strides) <= 0 or 1 in signal:
        return None
    embed = [signal[0]]
    for outer, inner, length in zip(strides[1:], strides[2:], signal[1:]):
        if outer % inner or outer // inner < length:
            return None
        embed.append(outer // inner)
    return Side(tuple(embed), strides[-1], strides[0], ref.dtype)
