"""The layout planner: the fewest axes, the widest packs and the narrowest index for some operands.

Axes are listed fastest first here, as kernels count them.
"""

from collections.abc import Sequence
from math import prod
from struct import pack

from baracuda_core.backends.arguments import Packed
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec

# Kernels count a little past the end before they test, so 32-bit indices need headroom.
_I32_LIMIT = 2**31 - 2**26
Axes = tuple[list[int], list[list[int]]]  # sizes, and each operand's strides


def merge_axes(shape: Shape, strides: Sequence[Shape], order: Sequence[int]) -> Axes:
    """Takes the axes in `order`, drops those of length 1, and joins neighbours that every operand
    steps through evenly. At least one axis is left."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for d in order:
        if shape[d] == 1:
            continue
        if sizes and all(s[d] == m[-1] * sizes[-1] for s, m in zip(strides, merged)):
            sizes[-1] *= shape[d]
        else:
            sizes.append(shape[d])
            for s, m in zip(strides, merged):
                m.append(s[d])
    return (sizes, merged) if sizes else ([1], [[0] for _ in strides])


def fastest_first(strides: Shape, dims: Sequence[int]) -> list[int]:
    """`dims` by one operand's strides. Those that it does not step through come last."""
    return sorted(dims, key=lambda d: (abs(strides[d]) or 2**63, -dims.index(d)))


def aligned_width(limit: int, *counts: int) -> int:
    """The largest power of two, up to `limit`, that divides every count."""
    for count in counts:
        limit |= count
    return limit & -limit


def pack_along(tensor: Spec, dim: int, limit: int) -> int:
    """The widest pack, up to `limit`, in which one axis can be moved whole and aligned."""
    if tensor.strides[dim] != 1:
        return 1
    dim %= tensor.ndim
    others = [s for d, s in enumerate(tensor.strides) if d != dim and tensor.shape[d] > 1]
    return aligned_width(limit, tensor.shape[dim], tensor.align // tensor.dtype.itemsize, *others)


def index_type(sizes: Sequence[int], strides: Sequence[Sequence[int]] = ()) -> str:
    reach = prod(sizes)
    for steps in strides:
        reach = max(reach, sum(abs(step) * size for step, size in zip(steps, sizes)))
    return "i32" if reach < _I32_LIMIT else "i64"


def index_array(index: str, values: Sequence[int]) -> Packed:
    """Array<index, len(values)>"""
    return Packed(
        pack(f"{len(values)}{'i' if index == 'i32' else 'q'}", *values), int(index[1:]) // 8
    )


def _divisor_words(size: int) -> tuple[int, int, int]:
    size = size or 1
    shift = (size - 1).bit_length()
    return size, (((1 << shift) - size) << 32) // size + 1, shift


def divisor_argument(size: int) -> Packed:
    """Divisor<i32> of shape.cuh."""
    return Packed(pack("3I", *_divisor_words(size)), 4)


def shape_argument(index: str, sizes: Sequence[int]) -> Packed:
    """Shape<index, len(sizes)> of shape.cuh."""
    if index == "i64":
        return index_array(index, [prod(sizes), *(size or 1 for size in sizes)])
    words = [prod(sizes), *(word for size in sizes for word in _divisor_words(size))]
    return Packed(pack(f"{len(words)}I", *words), 4)
