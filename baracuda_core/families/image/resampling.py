"""Applies a banded matrix to each of some axes, on either backend."""

from collections.abc import Sequence
from math import prod

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import float32, promote_types
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.image.filters import Axis, Band, band
from baracuda_core.ir.functions import Array, cast

_SOURCE = "image/resample.cu"
_THREADS = 256
_MOST_FUSED_TAPS = 4
_WINDOW_BYTES = 64  # of a thread's registers, for the rows that it keeps
_LANE_STEP_BYTES = 8  # between neighbouring lanes' scalar loads; more would make L1 the limit


def resample(
    p: Builder, output: Ref, input: Ref, first: int, axes: Sequence[Axis | None], transposed: bool
) -> None:
    """`axes` are those from `first` on; None leaves one as it is. `output` is row-major."""
    real = promote_types(input.dtype.wide, float32)
    made = {axis: band(p, axis, transposed, real) for axis in dict.fromkeys(axes) if axis}
    bands = {d: made[axis] for d, axis in enumerate(axes, first) if axis}
    if not bands:
        p.copy(output, input)
        return
    plane = [first + len(axes) - 2, first + len(axes) - 1]
    fused = not p.on_host and all(d in bands and bands[d].taps <= _MOST_FUSED_TAPS for d in plane)
    passes = [d for d in bands if not (fused and d in plane)]
    input = p.dense(input)
    for d in passes:
        shape = geometry.replaced(input.shape, d, bands[d].results)
        result = output if d == passes[-1] and not fused else p.empty(shape, real)
        (_on_host if p.on_host else _along_axis)(p, result, input, d, bands[d])
        input = result
    if fused:
        _over_plane(p, output, input, plane[0], bands[plane[0]], bands[plane[1]])


def _on_host(p: Builder, output: Ref, input: Ref, dim: int, along: Band) -> None:
    def run(result: Array, source: Array, first: Array, weights: Array) -> None:
        lines = np.moveaxis(cast(source, along.weights.dtype), dim, -1)
        with np.errstate(all="ignore"):
            sums = sum(
                np.where(w != 0, w * lines[..., first + t], 0) for t, w in enumerate(weights)
            )
            np.moveaxis(result, dim, -1)[...] = cast(sums, output.dtype)

    p.host(run, output, input, along.first, along.weights)


def _types(input: Ref, output: Ref, along: Band) -> str:
    return ", ".join(ref.dtype.ctype for ref in (input, output, along.weights))


def _along_axis(p: Builder, output: Ref, input: Ref, dim: int, along: Band) -> None:
    slabs, inner = prod(input.shape[:dim]), prod(input.shape[dim + 1 :])
    width = layout.aligned_width(VECTOR_BYTES // max(input.dtype.itemsize, 2), inner)
    group = max(4 // width, 1)
    grid = [inner // width, along.results, ceil_div(slabs, group)]
    index = layout.index_type(grid)
    name = f"resample_axis<{_types(input, output, along)}, {width}, {group}, Shape<{index}, 3>>"
    arguments = layout.shape_argument(index, grid), along.argument, slabs, input, output
    p.launch(Kernel(_SOURCE, name), ceil_div(prod(grid), _THREADS), _THREADS, *arguments)


def _over_plane(p: Builder, output: Ref, input: Ref, dim: int, down: Band, across: Band) -> None:
    planes, channels = prod(input.shape[:dim]), prod(input.shape[dim + 2 :])
    kept = next_power_of_two(max(down.taps, across.taps, 2)) * down.weights.dtype.itemsize
    widest = min(VECTOR_BYTES // output.dtype.itemsize, _WINDOW_BYTES // kept)
    if planar := channels == 1:
        near = _LANE_STEP_BYTES * across.results // (across.sources * input.dtype.itemsize)
        width = layout.aligned_width(min(widest, next_power_of_two(near) or 1), across.results)
        row = [1, across.results // width]
    else:
        width = layout.aligned_width(widest, channels)
        row = [channels // width, across.results]
    # Long strips share more rows, while there are enough to fill the GPU.
    longest = 16 if down.results > down.sources else 8
    strip = min(max(prod(row) * down.results * planes // (p.gpu.processors * 1024), 2), longest)
    grid = [*row, ceil_div(down.results, strip), planes]
    index = layout.index_type(grid)
    classes = f"{width}, {down.taps}, {across.taps}, {str(planar).lower()}, Shape<{index}, 4>"
    p.launch(
        Kernel(_SOURCE, f"resample_plane<{_types(input, output, down)}, {classes}>"),
        ceil_div(prod(grid), _THREADS),
        _THREADS,
        *(layout.shape_argument(index, grid), down.argument, across.argument, i32(strip)),
        *(input, output),
    )
