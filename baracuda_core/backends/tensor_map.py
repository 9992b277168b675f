"""TMA's tensor maps, as kernel arguments. A plan serves many addresses and a map holds one, so the
plan keeps a description, which the executor has the driver encode at each launch."""

from collections.abc import Sequence
from struct import pack

from baracuda_core.backends.arguments import ADDRESS, TENSOR_MAP, Packed
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref

_BYTES, _ALIGNMENT = 128, 64
_DATA_TYPES = {1: 0, 2: 1, 4: 2}  # CUtensorMapDataType, by size: only bits are moved
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle
FAR = 2**30  # kFar of tile/loaders.cuh


def ragged_axes(
    first: Ref, width: int, step: int, units: int, unit: int
) -> tuple[list[int], list[int]]:
    """The sizes and strides of a ragged map, whose lines are `step` apart. Its spans end at one of
    `units` places, which are `unit` apart."""
    back = 2**64 // FAR // first.dtype.itemsize - step
    if back <= 0:
        raise Refused("its rows lie 16 GiB apart")
    return [width, FAR, units + 1, FAR + 1], [step, unit, back]


def tensor_map(
    first: Ref, sizes: Sequence[int], strides: Sequence[int], box: Sequence[int], swizzle: int
) -> Packed:
    """ptx::TensorMap, for a tensor that starts where `first` does.

    `sizes` run from x to z or w, `strides` from y, and `box` from x to z, in elements. `swizzle` is
    the bytes of a swizzled line, or 0. The layout is TensorMapDescription's, in native/program.cpp.
    """
    size = first.dtype.itemsize
    sizes, steps = (*sizes, 1)[:4], [step * size for step in (*strides, strides[-1])[:3]]
    data = pack("8Q6I", 0, *sizes, *steps, *box, 1, _DATA_TYPES[size], _SWIZZLES[swizzle])
    holes = [(0, ADDRESS, first.slot, first.offset), (0, TENSOR_MAP, 0, 0)]
    return Packed(data.ljust(_BYTES, b"\0"), _ALIGNMENT, holes)
