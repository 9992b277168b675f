"""histogram and histogramdd: points among the cells of a grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.sort.tally import Binner, tally
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Alarm, Exact, Position
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

Range = tuple[float, ...] | None
# Edge i of n + 1, counted from the nearer end so that both ends are exact.
_EVEN_EDGES = """
a = low - 0.5 if low == high else low
b = high + 0.5 if low == high else high
step = (b - a) / cast(n) if isfinite(a) and isfinite(b) else alarm[0] + nan
a + step * cast(i) if 2 * i < n else b - step * cast(n - i)
"""


def _infer(
    input: Spec, samples: Shape, bins: Sequence[Any], range: Range, weight: Spec | None
) -> tuple[Spec, list[Spec]]:
    counts = []
    for given in bins:
        if isinstance(given, Spec):
            checks.rank(1, bins=given)
            checks.dtype(input.dtype, bins=given)
            require(range is None, "'range' cannot be given with edges in 'bins'")
        counts.append(given.size - 1 if isinstance(given, Spec) else given)
        require(counts[-1] > 0, "'bins' must make at least one bin on each axis")
    checks.dtype(input.dtype, weight=weight)
    if range is not None:
        if len(range) != 2 * len(bins):
            raise checks.bad_value("range", range, f"have {2 * len(bins)} numbers")
        for low, high in zip(range[::2], range[1::2]):
            if not -math.inf < low <= high < math.inf:
                raise checks.bad_value("range", range, "hold finite intervals, each as (low, high)")
    checks.shape(samples, weight=weight)
    return Spec(counts, input.dtype), [Spec((n + 1,), input.dtype) for n in counts]


def infer(input: Spec, bins: Any, range: Range, weight: Spec | None) -> tuple[Spec, Spec]:
    hist, (edges,) = _infer(input, input.shape, [bins], range, weight)
    return hist, edges


def _each_axis(input: Spec, bins: Sequence[Any]) -> Sequence[Any]:
    return [*bins] * input.shape[-1] if type(bins) is tuple and len(bins) == 1 else bins


def infer_dd(input: Spec, bins: Any, range: Range, weight: Spec | None) -> tuple[Spec, list[Spec]]:
    shape = input.shape
    if len(shape) < 2 or shape[-1] == 0:
        raise checks.bad_shape("input", input, "be (..., n, D)")
    bins = _each_axis(input, bins)
    require(len(bins) == shape[-1], "'bins' needs an entry for each coordinate of 'input'")
    return _infer(input, shape[:-1], bins, range, weight)


def plan(p: Builder, sku: Sku, arguments: dict[str, Any], hist: Ref, bin_edges: Any) -> None:
    input, bins, range, weight, density = arguments.values()
    single = isinstance(bin_edges, Ref)
    edges, bins = ([bin_edges], [bins]) if single else (bin_edges, _each_axis(input, bins))
    count = input.size // len(edges)
    points = p.dense(input).view((count, len(edges)))
    if isinstance(bins[0], Ref):
        for target, given in zip(edges, bins):
            p.copy(target, given)
    else:
        _plan_even_edges(p, points, range, edges)

    totals = tally(p, sku, _grid(points, edges), count, hist.size, weight).view(hist.shape)
    formula, operands = "x", {}
    if density:
        formula, operands = "x / total", {"total": p.empty((), dtypes.float64)}
        reduce(
            p, SUM, "x", [0], operands["total"], None, dtypes.float64, x=totals.view((hist.size,))
        )
        for d, line in enumerate(edges):
            shape = (line.size - 1, *(1 for _ in edges[d + 1 :]))
            operands[f"low{d}"] = line.view(shape)
            operands[f"high{d}"] = line.view(shape, offset=line.dtype.itemsize)
            formula += f" / (high{d} - low{d})"
    if range is None and not isinstance(bins[0], Ref):  # data that is not finite left NaN edges
        firsts = {f"edge{d}": line.select(0, 0) for d, line in enumerate(edges)}
        formula = f"nan if {' or '.join(f'isnan({name})' for name in firsts)} else {formula}"
        operands.update(firsts)
    elementwise(p, formula, hist, dtypes.float64, x=totals, **operands)


def _plan_even_edges(p: Builder, points: Ref, range: Range, edges: list[Ref]) -> None:
    ends: Sequence[Any] = range or (0.0, 1.0) * len(edges)
    if range is None and points.size:
        extremes = p.ops.aminmax(points, dim=0)
        ends = [side.select(0, d) for d, _ in enumerate(edges) for side in extremes]
    alarm = Alarm(p.fault("'input' is not all finite, so it needs a 'range'", ArgumentValueError))
    for line, low, high in zip(edges, ends[::2], ends[1::2]):
        n, i = Exact(line.size - 1), Position(line.shape, 0)
        elementwise(p, _EVEN_EDGES, line, line.dtype, low=low, high=high, n=n, i=i, alarm=alarm)


def _grid(points: Ref, edges: list[Ref]) -> Binner:
    def on_host(frame: Frame) -> Array:
        flat, inside = np.zeros(points.shape[0], np.int64), np.True_
        for x, line in zip(frame.value(points).T, frame.value(edges)):
            inside = inside & (x >= line[0]) & (x <= line[-1])
            flat = flat * (len(line) - 1) + np.searchsorted(line[1:-1], x, "right")
        return np.where(inside, flat, -1)

    axes = [struct(line, line.size - 1) for line in edges]
    return Binner(
        f"Grid<{points.dtype.ctype}, {len(edges)}>", lambda: struct(points, *axes), on_host
    )
