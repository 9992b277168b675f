"""output[i] = input[i - shift] along every axis, with a rule for what lies outside the input."""

from collections.abc import Sequence
from functools import partial
from math import copysign, prod
from typing import NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.shape import words
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.formulas import elementwise

SOURCE = "shape/remap.cu"
MODES = ("constant", "reflect", "replicate", "circular")
# Each load of a gathered pack spans all the warp's cache lines, so longer packs are bound by L1.
_MAX_GATHERED = 8


class Axis(NamedTuple):
    length: int  # of the shifted tensor
    size: int  # of the original
    shift: int
    stride: int  # of the tensor that is read

    @property
    def is_plain(self) -> bool:
        return self.shift == 0 and self.length == self.size


def merged(axes: Sequence[Axis], mode: str) -> list[Axis]:
    """Plain axes join the next slower one, unless it is mirrored or clamped. Fastest first."""
    result: list[Axis] = []
    for axis in axes:
        if axis.is_plain and axis.size == 1:
            continue
        inner = result[-1] if result else None
        joins = axis.is_plain or mode in ("constant", "circular")
        if inner and inner.is_plain and joins and axis.stride == inner.stride * inner.size:
            n = inner.size
            result[-1] = Axis(axis.length * n, axis.size * n, axis.shift * n, inner.stride)
        else:
            result.append(axis)
    return result or [Axis(1, 1, 0, 1)]


def index_type(axes: Sequence[Axis]) -> str:
    """A reflected coordinate passes through twice the size."""
    spans = [max(axis.length, axis.size) for axis in axes]
    reach = layout.index_type(spans, [[axis.stride for axis in axes]])
    return max(reach, layout.index_type([max(2 * n + abs(a.shift) for n, a in zip(spans, axes))]))


def axes_argument(index: str, axes: Sequence[Axis]) -> Packed:
    return struct(*(layout.index_array(index, axis) for axis in axes))


def sources(length: int, size: int, shift: int, mode: str) -> Array:
    """The position that each along an axis is read from."""
    at = np.arange(length) - shift
    if mode == "circular":
        return at % size
    if mode == "reflect":
        return size - 1 - abs(size - 1 - abs(at))
    return np.clip(at, 0, size - 1)


def remap(
    p: Builder, output: Ref, input: Ref, shifts: Sequence[int], mode: str, value: float = 0
) -> None:
    """`output` is dense, in any order. Mirroring and wrapping reach one size past either end."""
    with np.errstate(all="ignore"):  # zero bits need no NumPy twin of the dtype, which loads slowly
        is_zero = value == 0 and copysign(1, value) > 0 and not p.on_host
        fill = cast(value, words.raw(input.dtype) if is_zero else input.dtype)
    if not input.size:
        elementwise(p, "value", output, output.dtype.wide, value=value)
    elif p.on_host:
        p.host(partial(_on_host, shifts=shifts, mode=mode, fill=fill), output, input)
    else:
        _launch(p, output, input, shifts, mode, fill)


def _on_host(y: Array, x: Array, shifts: Sequence[int], mode: str, fill: Array) -> None:
    axes = list(zip(y.shape, x.shape, shifts))
    if mode == "constant":
        y[...] = fill
        spans = [(max(shift, 0), min(length, size + shift), shift) for length, size, shift in axes]
        if all(a < b for a, b, _ in spans):
            inside = tuple(slice(a - shift, b - shift) for a, b, shift in spans)
            y[tuple(slice(a, b) for a, b, _ in spans)] = x[inside]
        return
    for d, (length, size, shift) in enumerate(axes):
        if shift or length != size:
            x = x.take(sources(length, size, shift, mode), d)
    y[...] = x


def _launch(
    p: Builder, output: Ref, input: Ref, shifts: Sequence[int], mode: str, fill: Array
) -> None:
    order = layout.fastest_first(output.strides, range(output.ndim))
    axes = [Axis(output.shape[d], input.shape[d], shifts[d], input.strides[d]) for d in order]
    axes = merged(axes, mode)
    dtype, inner = words.raw(input.dtype), axes[0]

    # Packs are read whole where none straddles an edge, and else gathered.
    widest = layout.aligned_width(min(VECTOR_BYTES, output.align) // dtype.itemsize, inner.length)
    whole = words.pack_width(widest, (input, [axis.stride for axis in axes]))
    whole = layout.aligned_width(whole, inner.size, inner.shift)
    if not inner.is_plain and mode in ("reflect", "replicate"):
        whole = 1
    vec = max(whole, min(widest, _MAX_GATHERED))
    unroll = words.unroll(vec * dtype.itemsize, vec // whole)

    index = index_type(axes)
    packs = [inner.length // vec, *(axis.length for axis in axes[1:])]
    name = (
        f"remap<k{mode.title()}, {dtype.ctype}, {vec}, {whole}, {unroll}, "
        f"Shape<{index}, {len(axes)}>>"
    )
    p.launch(
        Kernel(SOURCE, name),
        ceil_div(prod(packs), words.THREADS * unroll),
        words.THREADS,
        output,
        input,
        layout.shape_argument(index, packs),
        axes_argument(index, axes),
        Packed(fill.tobytes(), dtype.itemsize),
    )
