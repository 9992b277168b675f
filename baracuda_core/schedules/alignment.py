"""Rows that kernels read in aligned packs of 16 bytes, as tensor cores and TMA want them."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import aligned_width
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import VECTOR_BYTES


def has_aligned_rows(ref: Ref) -> bool:
    """Whether each row is dense and starts on a pack."""
    steps = [step * ref.dtype.itemsize for step, n in zip(ref.strides[:-1], ref.shape) if n > 1]
    return ref.strides[-1] == 1 and aligned_width(VECTOR_BYTES, ref.align, *steps) == VECTOR_BYTES


def has_whole_packs(ref: Ref) -> bool:
    """Whether each row ends on a pack too."""
    return has_aligned_rows(ref) and ref.shape[-1] * ref.dtype.itemsize % VECTOR_BYTES == 0


def padded_shape(ref: Ref) -> Shape:
    pack = VECTOR_BYTES // ref.dtype.itemsize
    return (*ref.shape[:-1], ceil_div(ref.shape[-1], pack) * pack)


def in_whole_packs(p: Builder, ref: Ref) -> Ref:
    """`ref`, or a copy whose rows are padded with zeros, which change no product."""
    if has_whole_packs(ref):
        return ref
    shape = padded_shape(ref)
    padded = (p.empty if shape == ref.shape else p.zeros)(shape, ref.dtype)
    p.copy(padded.narrow(-1, 0, ref.shape[-1]), ref)
    return padded


def suits_tma(ref: Ref) -> bool:
    return ref.size > 0 and all(step > 0 for step, n in zip(ref.strides, ref.shape) if n > 1)
