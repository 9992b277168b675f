"""TMA's tensor maps, as kernel arguments. A plan serves many addresses and a map holds one, so the
plan keeps a description, which the executor has the driver encode at each launch."""

from collections.abc import Sequence
from struct import pack

from baracuda_core.backends.arguments import ADDRESS, TENSOR_MAP, Packed
from baracuda_core.backends.ref import Ref

_BYTES, _ALIGNMENT = 128, 64
_DATA_TYPES = {1: 0, 2: 1, 4: 2}  # CUtensorMapDataType, by size: only bits are moved
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle


def tensor_map(
    first: Ref,
    sizes: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    offset: int = 0,
) -> Packed:
    """ptx::TensorMap, for a tensor that starts `offset` elements from `first`.

    `sizes` and `box` are along x, y and z, and `strides` along y and z, in elements. `swizzle` is the
    bytes of a swizzled line, or 0. The layout is TensorMapDescription's, in native/program.cpp.
    """
    size = first.dtype.itemsize
    steps = [step * size for step in strides]
    data = pack("6Q5I", 0, *sizes, *steps, *box, _DATA_TYPES[size], _SWIZZLES[swizzle])
    holes = [(0, ADDRESS, first.slot, first.offset + offset * size), (0, TENSOR_MAP, 0, 0)]
    return Packed(data.ljust(_BYTES, b"\0"), _ALIGNMENT, holes)
