"""Each mode of interpolate as a banded matrix along one axis, tabulated on the device.

A mode is a formula for the weight of input i in output o, and for where the band lies. Reading the
same weights by input gives the gradient, with no atomics. Coordinates are float64.
"""

from math import ceil
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.ir.operands import Position, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

# Kernels of the distance d >= 0, and their radii.
_TRIANGLE = "maximum(1 - d, 0.0)", 1
_INNER, _OUTER = "((a + 2) * d - (a + 3)) * d * d + 1", "a * (d - 1) * (d - 2) * (d - 2)"
_KEYS = f"{_INNER} if d < 1 else {_OUTER} if d < 2 else 0.0", 2
_LANCZOS = (
    "1.0 if d == 0 else 3 * sin(pi * d) * sin(pi * d / 3) / (pi * pi * d * d) if d < 3 else 0.0",
    3,
)


class Axis(NamedTuple):
    inputs: int
    outputs: int
    scale: float  # the distance between outputs, in inputs
    mode: str  # nearest, nearest-exact, area, linear, cubic or lanczos
    align_corners: bool = False
    antialias: bool = False


class Band(NamedTuple):
    """Result o is the sum over t of weights[t, o] * source[first[o] + t]."""

    first: Ref
    weights: Ref
    sources: int

    @property
    def taps(self) -> int:
        return self.weights.shape[0]

    @property
    def results(self) -> int:
        return self.weights.shape[1]

    @property
    def argument(self) -> Packed:
        return struct(self.first, self.weights, i32(self.sources, self.results, self.taps))


class _Window(NamedTuple):
    first: str
    taps: int


class _Filter(NamedTuple):
    weight: str  # statements that set w from o and i
    inputs: _Window  # that output o reads
    outputs: _Window  # that read input i
    constants: dict[str, Any]


def _nearest(axis: Axis) -> _Filter:
    # The product is rounded as PyTorch's is: it decides between two pixels.
    scale = float(np.float32(axis.scale))
    chosen = "floor(o * scale)" if scale == 1 else "floor(round_to_f32((o + half) * scale))"
    slack = 1 + (axis.outputs >> 22)
    return _Filter(
        f"w = cast(i == minimum({chosen}, inputs - 1))",
        _Window(chosen, 1),
        _Window("floor(i / scale) - slack", ceil(1 / scale) + 2 * slack),
        {"scale": scale, "half": 0.5 * (axis.mode == "nearest-exact"), "slack": slack},
    )


def _area(axis: Axis) -> _Filter:
    n, m = axis.inputs, axis.outputs
    return _Filter(
        "low = floor(o * inputs / outputs); high = ceil((o + 1) * inputs / outputs); "
        "w = 1 / (high - low) if low <= i < high else 0.0",
        _Window("floor(o * inputs / outputs)", -(-n // m) + (n % m != 0)),
        _Window("floor(i * outputs / inputs)", -(-m // n) + (m % n != 0)),
        {},
    )


def _smooth(axis: Axis) -> _Filter:
    """The kernel vanishes at its radius, so rounding at a window's edge loses nothing."""
    kernel, radius = {"linear": _TRIANGLE, "cubic": _KEYS, "lanczos": _LANCZOS}[axis.mode]
    stretch = max(axis.scale, 1) if axis.antialias else 1
    weight = "x = o * scale + shift"
    if axis.mode == "linear" and not axis.antialias:
        weight += "; x = minimum(maximum(x, 0.0), inputs - 1)"
    weight += f"; d = abs(x - i) / stretch; w = {kernel}"
    if axis.mode == "cubic" and not axis.antialias:  # the edge pixels stand in for those beyond
        for beyond in (1, 2):
            weight += f"; d = x + {beyond}; w = w + ({kernel}) if i == 0 else w"
            weight += (
                f"; d = inputs - 1 + {beyond} - x; w = w + ({kernel}) if i == inputs - 1 else w"
            )
    reach = radius * stretch
    by_input = _Window("0.0", axis.outputs)
    if axis.scale:
        by_input = _Window("floor((i - reach - shift) / scale) + 1", ceil(2 * reach / axis.scale))
    constants = {
        "scale": axis.scale,
        "shift": 0 if axis.align_corners and not axis.antialias else (axis.scale - 1) / 2,
        "stretch": stretch,
        "reach": reach,
        "a": -0.5 if axis.antialias else -0.75,
    }
    by_output = _Window("floor(o * scale + shift - reach) + 1", ceil(2 * reach))
    return _Filter(weight, by_output, by_input, constants)


def band(p: Builder, axis: Axis, transposed: bool, dtype: DType) -> Band:
    found = {"nearest": _nearest, "nearest-exact": _nearest, "area": _area}.get(axis.mode, _smooth)(
        axis
    )

    def layout(transposed: bool) -> tuple[str, tuple[int, int], dict[str, Any]]:
        own, other, window = ("i", "o", found.outputs) if transposed else ("o", "i", found.inputs)
        results, sources = (axis.inputs, axis.outputs)[:: 1 if transposed else -1]
        shape = min(window.taps, sources), results
        formula = (
            f"{own} = cast(result); first = minimum(maximum({window.first}, 0.0), last); "
            f"{other} = first + cast(tap); {found.weight}"
        )
        sizes = {"inputs": axis.inputs, "outputs": axis.outputs, "last": sources - shape[0]}
        places = {"tap": Position(shape, 0), "result": Position(shape, 1)}
        return formula, shape, {**found.constants, **sizes, **places}

    totals = None
    if axis.antialias:  # each output's weights are scaled to sum to 1
        formula, _, values = layout(False)
        sums = p.empty((axis.outputs, 1), dtypes.float64)
        reduce(p, SUM, f"{formula}; w", [0], sums, compute=dtypes.float64, **values)
        totals = Table(sums, 0, p.bad_index("size"))
    formula, shape, values = layout(transposed)
    first, weights = p.empty(shape, dtypes.int32), p.empty(shape, dtype)
    formula += "; first, w if totals is None or w == 0 else w / totals[o]"
    elementwise(p, formula, [first, weights], dtypes.float64, totals=totals, **values)
    return Band(first.select(0, 0), weights, axis.outputs if transposed else axis.inputs)
