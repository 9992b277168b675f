"""The NumPy twin of grid_sample.cu's Sampler."""

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.ir.functions import Array

TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}  # along each axis
PADDINGS = ("zeros", "border", "reflection")


class Corner(NamedTuple):
    """One of the pixels around each point. The arrays have the grid's shape, less its last axis."""

    inside: Any
    pixel: tuple[Array, ...]  # its image and coordinates; zeros where it is not inside
    weight: Any
    slopes: list[Any]  # the weight's derivatives by the grid's coordinates


def _pad(x: Array, size: int, padding: str, align_corners: bool) -> tuple[Array, Any]:
    """The coordinate brought inside the input, and the derivative of that."""
    if padding == "zeros":
        return x, 1
    sign: Any = 1
    if padding == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        phase = np.fmod(abs(x - low), 2 * span) if span else np.zeros_like(x)
        sign = np.where((x < low) != (phase >= span), -1, 1)
        x = low + np.where(phase < span, phase, 2 * span - phase)
    return np.fmin(np.fmax(x, 0), size - 1), sign * ((x > 0) & (x < size - 1))


def _taps(
    g: Array, size: int, taps: int, padding: str, align_corners: bool
) -> list[tuple[Any, ...]]:
    """The coordinate, the weight and its slope, for each tap along one axis."""
    slope: Any = (size - align_corners) / 2
    x = (g + 1) * slope - 0.5 * (not align_corners)
    if taps < 4:
        x, sign = _pad(x, size, padding, align_corners)
        slope = slope * sign
    x, slope = np.where(np.isfinite(x), x, -taps - 1), slope * np.isfinite(x)
    low = np.floor(x)
    if taps == 1:
        return [(np.rint(x), 1, 0)]
    if taps == 2:
        return [(low, 1 - (x - low), -slope), (low + 1, x - low, slope)]
    a, found = -0.75, []
    for t in range(4):
        u, by_f = (x - low, slope) if t < 2 else (1 - (x - low), -slope)
        if t in (0, 3):
            weight, by_u = a * u * (1 - u) ** 2, a * (1 - u) * (1 - 3 * u)
        else:
            weight, by_u = ((a + 2) * u - (a + 3)) * u * u + 1, (3 * (a + 2) * u - 2 * (a + 3)) * u
        found.append((_pad(low + (t - 1), size, padding, align_corners)[0], weight, by_f * by_u))
    return found


def corners(
    grid: Array, sizes: tuple[int, ...], mode: str, padding: str, align_corners: bool
) -> Iterator[Corner]:
    """`sizes` are the input's spatial ones, whose last goes with the grid's first coordinate."""
    sizes, images = sizes[::-1], np.arange(len(grid)).reshape(-1, *[1] * len(sizes))
    axes = [_taps(grid[..., d], n, TAPS[mode], padding, align_corners) for d, n in enumerate(sizes)]
    for taps in product(*axes):
        places, weights, slopes = zip(*taps)
        inside = np.logical_and.reduce([(x >= 0) & (x < n) for x, n in zip(places, sizes)])
        pixel = [np.where(inside, x, 0).astype(np.int64) for x in places[::-1]]
        by_axis = [slope * prod(weights[:d] + weights[d + 1 :]) for d, slope in enumerate(slopes)]
        yield Corner(inside, (images, *pixel), prod(weights), by_axis)
