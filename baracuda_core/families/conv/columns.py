"""Copying an image's windows to columns, and summing them back, on either backend.

An image is [N, C, *size], with 2 or 3 axes of size. Its columns are [N, C, taps, *counts], with
taps in row-major order. Both may have any strides, but the columns are dense along `counts`.
"""

from collections.abc import Iterator
from math import gcd, prod

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.conv.windows import Windows
from baracuda_core.ir.functions import Array, cast

_SOURCE = "conv/columns.cu"
_THREADS = 256
_MAX_PACK = 4  # wider, and a warp's loads from the image would each span too many cache lines
_CHANNELS = 4  # that a thread of fold sums, for the loads in flight and to share the divisions
Index = tuple[slice | int, ...]


def unfold(p: Builder, columns: Ref, image: Ref, windows: Windows) -> None:
    if p.on_host:
        p.host(_unfold_on_host, columns, image, windows)
        return
    itemsize, counts = image.dtype.itemsize, columns.shape[3:]
    raw = dtypes.UINT_OF_SIZE.get(itemsize, image.dtype)
    widest = min(_MAX_PACK, VECTOR_BYTES // itemsize)
    pack = layout.aligned_width(
        widest, prod(counts), columns.align // itemsize, *columns.strides[:3]
    )
    index = _index_type(columns, image, windows)
    threads = prod(counts) // pack, image.shape[1], image.shape[0]
    p.launch(
        Kernel(_SOURCE, f"unfold<{raw.ctype}, {pack}, {len(counts)}, {index}>"),
        geometry.ceil_div(prod(threads), _THREADS),
        _THREADS,
        *(layout.shape_argument(index, s) for s in (threads, counts[::-1], windows.kernel[::-1])),
        *(_placement(index, columns, image, windows), image, columns),
    )


def fold(p: Builder, image: Ref, columns: Ref, windows: Windows) -> None:
    """Sums in the columns' wide dtype, and rounds once."""
    if p.on_host:
        p.host(_fold_on_host, image, columns, columns.dtype.wide, image.dtype, windows)
        return
    index, (batch, channels, *size) = _index_type(columns, image, windows), image.shape
    threads = *size[::-1], geometry.ceil_div(channels, _CHANNELS), batch
    covers = [
        _cover(index, *axis)
        for axis in zip(windows.kernel, columns.shape[3:], windows.stride, windows.dilation)
    ]
    ctypes = f"{columns.dtype.ctype}, {image.dtype.ctype}"
    p.launch(
        Kernel(_SOURCE, f"fold<{ctypes}, {_CHANNELS}, {len(size)}, {index}>"),
        geometry.ceil_div(prod(threads), _THREADS),
        _THREADS,
        *(layout.shape_argument(index, threads), channels, struct(*covers[::-1])),
        *(_placement(index, columns, image, windows), columns, image),
    )


def _index_type(columns: Ref, image: Ref, windows: Windows) -> str:
    margins = zip(image.shape[2:], windows.padding, windows.spans, windows.stride)
    padded = [*image.shape[:2], *(n + 2 * pad + span + s for n, pad, span, s in margins)]
    kinds = (
        layout.index_type(columns.shape, [columns.strides]),
        layout.index_type(padded, [image.strides]),
        layout.index_type([max(windows.stride)] * 2),  # for Cover's modular product
    )
    return "i64" if "i64" in kinds else "i32"


def _placement(index: str, columns: Ref, image: Ref, windows: Windows) -> Packed:
    per_axis = image.shape[2:], image.strides[2:], windows.stride, windows.padding, windows.dilation
    fields = *(values[::-1] for values in per_axis), image.strides[:2], columns.strides[:3]
    return struct(*(layout.index_array(index, values) for values in fields))


def _cover(index: str, taps: int, count: int, stride: int, dilation: int) -> Packed:
    common = gcd(stride, dilation)
    tap_step, window_step = stride // common, dilation // common
    numbers = taps, count, window_step, pow(window_step, -1, tap_step)
    divisors = (layout.shape_argument(index, [n]) for n in (common, tap_step))
    return struct(layout.index_array(index, numbers), *divisors)


def _taps(windows: Windows, size: Shape, counts: Shape) -> Iterator[tuple[Index, Index]]:
    """For each tap, its columns where it lies inside the image, and the positions that it reads."""
    planes = slice(None), slice(None)
    for number, tap in enumerate(np.ndindex(*windows.kernel)):
        inside, read = [], []
        for t, n, count, stride, pad, dilation in zip(tap, size, counts, *windows[1:]):
            origin = t * dilation - pad
            first = max(geometry.ceil_div(-origin, stride), 0)
            end = max(min(geometry.ceil_div(n - origin, stride), count), first)
            inside.append(slice(first, end))
            read.append(slice(origin + first * stride, origin + end * stride, stride))
        yield (*planes, number, *inside), (*planes, *read)


def _unfold_on_host(columns: Array, image: Array, windows: Windows) -> None:
    columns.fill(0)
    for inside, read in _taps(windows, image.shape[2:], columns.shape[3:]):
        columns[inside] = image[read]


def _fold_on_host(
    image: Array, columns: Array, wide: DType, dtype: DType, windows: Windows
) -> None:
    sums = np.zeros(image.shape, wide.numpy)
    for inside, read in _taps(windows, image.shape[2:], columns.shape[3:]):
        sums[read] += cast(columns[inside], wide)
    np.copyto(image, cast(sums, dtype))
