"""Depthwise convolutions of channels-last images, computed directly."""

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import float32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.conv.problem import Problem, laid_out
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

_THREADS, _BLOCKS = 128, 3  # a block, and an SM
# For each filter size, the channels and the columns of a thread: as many as its registers hold.
_TILES = {3: (2, 7), 5: (2, 4), 7: (1, 7)}
_MIN_CHANNELS = 16  # fewer would leave sectors part empty


def _serves(problem: Problem) -> bool:
    image, _, features, (kernel, stride, padding, dilation), _ = problem
    counts = tuple(n + 2 * pad - k + 1 for n, pad, k in zip(image.shape[2:], padding, kernel))
    return (
        kernel in [(k, k) for k in _TILES]
        and stride == dilation == (1, 1)
        and max(padding) < kernel[0]
        and features.shape[2:] == counts
        and problem.groups == image.shape[1] == features.shape[1] >= _MIN_CHANNELS
        and problem.channels_last
        and layout.index_type([2 * max(image.size, features.size)]) == "i32"
    )


def _images(p: Builder, ref: Ref) -> Packed:
    return struct(laid_out(p, ref, True), i32(*ref.shape[2:], ref.shape[1]))


def plan(p: Builder, problem: Problem, bias: Ref | None) -> None:
    if not _serves(problem):
        raise Refused(
            "it is not channels-last and depthwise, 3x3, 5x5 or 7x7, with stride 1 and even padding"
        )
    source, weight, target, (kernel, _, padding, _), result = problem
    (batch, channels), k = source.shape[:2], kernel[0]
    vec, columns = layout.aligned_width(_TILES[k][0], channels), _TILES[k][1]
    taps = weight.select(1, 0).permute(1, 2, 0)
    if result == "image":  # the same convolution, with the filter turned half round
        source, target, padding = target, source, tuple(k - 1 - n for n in padding)
        last = taps.select(0, k - 1).select(0, k - 1)
        strides = -taps.strides[0], -taps.strides[1], taps.strides[2]
        taps = last.view(taps.shape, strides)

    # Each band repeats K - 1 rows of loads, so images are cut only until the GPU is full.
    packs, strips = channels // vec, ceil_div(target.shape[3], columns)
    resident = max(p.gpu.processors * _BLOCKS * _THREADS // packs, 1)
    height = (source if result == "weight" else target).shape[2]
    rows = max(ceil_div(height, max(resident // (batch * strips), 1)), k // 2 + 1)
    counts = [packs, strips, ceil_div(height, rows), batch]
    bands = struct(layout.shape_argument("i32", counts), i32(rows, *padding))
    images, items = (_images(p, source), _images(p, target)), strips * counts[2] * batch

    def launch(name: str, threads: int, *arguments: Ref | Packed | None) -> None:
        name = f"{name}<{weight.dtype.ctype}, {k}, {vec}, {columns}>"
        blocks = ceil_div(threads, _THREADS)
        p.launch(Kernel("conv/depthwise.cu", name), blocks, _THREADS, *images, *arguments, bands)

    if result == "weight":
        slots = ceil_div(items, ceil_div(items, resident))
        partial = p.empty((slots, *taps.shape), float32)
        launch("depthwise_filter_gradient", slots * packs, partial, i32(slots * packs))
        reduce(p, SUM, "x", [0], taps, x=partial)
    else:
        filters = p.copy(p.empty(taps.shape, float32), taps)
        launch("depthwise", items * packs, filters, bias and p.dense(bias))
