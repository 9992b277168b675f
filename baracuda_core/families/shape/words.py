"""Tensors as raw words, for kernels that only move them."""

from baracuda_core.backends import layout
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES

THREADS = 256
_BYTES_IN_FLIGHT = 32  # a thread
_MAX_LOADS = 16  # each takes a register


def raw(dtype: DType) -> DType:
    """Moving bits keeps NaN payloads, and lets all dtypes of one size share a kernel."""
    return dtypes.UINT_OF_SIZE.get(dtype.itemsize, dtype)


def as_raw(ref: Ref) -> Ref:
    return ref.view(ref.shape, ref.strides, 0, raw(ref.dtype))


def unroll(nbytes: int, loads: int = 1) -> int:
    """How many packs a thread should take, if each has `nbytes` and needs so many loads."""
    return max(min(_BYTES_IN_FLIGHT // nbytes, _MAX_LOADS // loads, 8), 1)


def pack_width(length: int, *sides: tuple[Ref, Shape | list[int]]) -> int:
    """The elements that can move at once along axis 0 of each tensor, given its strides."""
    width = layout.aligned_width(VECTOR_BYTES // sides[0][0].dtype.itemsize, length)
    for ref, (inner, *outer) in sides:
        if inner != 1:
            return 1
        width = layout.aligned_width(width, ref.align // ref.dtype.itemsize, *outer)
    return width
