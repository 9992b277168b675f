"""The NumPy twins of regions.cu. `boxes` are rows of (image, x1, y1, x2, y2)."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from baracuda_core.backends.faults import Fault
from baracuda_core.base.geometry import Shape
from baracuda_core.families.indexing.combining import SUM
from baracuda_core.ir.functions import Array


def _each_box(boxes: Array, images: int, scale: float, fault: Fault) -> Iterator[tuple[int, Array]]:
    """Its image, and its scaled ends along y and then x."""
    for image, *corners in boxes:
        if not 0 <= image < images:
            raise fault.exception(image)
        yield int(image), (np.array(corners) * scale).reshape(2, 2).T[::-1]


def _samples(ends: Array, bins: int, size: int, ratio: int, aligned: bool) -> tuple[Array, ...]:
    """Along one axis: the bin, the pixel and the weight of each tap."""
    low, high = ends - 0.5 * aligned
    width = (high - low if aligned else np.fmax(high - low, 1)) / bins
    count = ratio if ratio > 0 else np.fmax(np.ceil(width), 0)
    start, step = low + np.arange(bins, dtype=ends.dtype)[:, None] * width, width / count
    skipped = 0 if ratio > 0 else np.fmax(np.floor((-1 - start) / step) - 1, 0)
    j = skipped + np.arange(ratio if ratio > 0 else min(count, 2 * size + 8)).astype(ends.dtype)
    x = start + (j + 0.5) * step
    meets = (j < count) & (x >= -1) & (x <= size)
    x = x[meets].clip(0, size - 1)
    pixel = x.astype(np.int64)
    pixels, weights = (
        np.r_[pixel, np.minimum(pixel + 1, size - 1)],
        np.r_[1 - (x - pixel), x - pixel],
    )
    return np.tile(meets.nonzero()[0], 2), pixels, weights / count


def align(
    images: Array,
    pooled: Array,
    boxes: Array,
    scale: float,
    *options: Any,
    fault: Fault,
    backward: bool,
) -> None:
    """Adds each box's bins to `pooled`, or spreads them back over `images`."""
    with np.errstate(all="ignore"):
        for bins, (image, ends) in zip(pooled, _each_box(boxes, len(images), scale, fault)):
            ys, xs = (
                _samples(*axis, *options) for axis in zip(ends, bins.shape[1:], images.shape[2:])
            )
            at_bins, at_pixels = ((slice(None), ys[k][:, None], xs[k]) for k in (0, 1))
            weights = ys[2][:, None] * xs[2]
            if backward:
                SUM.at(images[image], at_pixels, bins[at_bins] * weights)
            else:
                SUM.at(bins, at_bins, images[image][at_pixels] * weights)


def _spans(ends: Array, bins: int, size: int) -> list[slice]:
    low, high = np.trunc(ends + np.copysign(0.5, ends))
    edges = np.arange(bins + 1, dtype=ends.dtype) * (np.fmax(high - low + 1, 1) / bins)
    begins, stops = (np.fmin(np.fmax(x + low, 0), size) for x in (np.floor(edges), np.ceil(edges)))
    return [slice(int(begin), int(stop)) for begin, stop in zip(begins, stops[1:])]


def pool(
    images: Array, boxes: Array, scale: float, fault: Fault, shape: Shape
) -> tuple[Array, Array]:
    """Each bin's maximum, and its row-major position in `images`, or -1."""
    peaks, winners = np.zeros(shape, images.dtype), np.full(shape, -1)
    positions, channels = np.arange(images.size).reshape(images.shape), np.arange(shape[1])
    with np.errstate(all="ignore"):
        for k, (image, ends) in enumerate(_each_box(boxes, len(images), scale, fault)):
            rows, columns = (_spans(*axis) for axis in zip(ends, shape[2:], images.shape[2:]))
            for y, x in np.ndindex(*shape[2:]):
                window = image, slice(None), rows[y], columns[x]
                if (values := np.fmax(images[window], -np.inf).reshape(shape[1], -1)).size:
                    best = channels, values.argmax(1)
                    peaks[k, :, y, x] = values[best]
                    places = positions[window].reshape(values.shape)[best]
                    winners[k, :, y, x] = np.where(values[best] > -np.inf, places, -1)
    return peaks, winners
