"""The gradient of histogram and histogramdd.

A point stays in its cell under a small move. What moves is its weight, and the edges: they are
given, or spread between the data's extremes, and a density is divided by their gaps.
"""

from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.reduce.extrema import shared_by_ties


def _cells(ops: Ops, coordinates: list[Value], edges: list[Value]) -> Any:
    """Each point's, in row-major order; -1 outside the grid."""
    flat: Any = 0
    for x, line in zip(coordinates, edges):
        n = line.size - 1
        k = ops.searchsorted(line.narrow(0, 1, n - 1), x, right=True)
        inside = ops.logical_and(ops.ge(x, line.narrow(0, 0, 1)), ops.le(x, line.narrow(0, n, 1)))
        formula = "flat * n + k if inside and flat >= 0 else cast(-1)"
        flat = ops.map(formula, dtypes.int64, flat=flat, n=n, k=k, inside=inside)
    return flat


def _for_extremes(ops: Ops, x: Value, grad_edges: Value) -> Any:
    steps = ops.arange(grad_edges.size, device=x.device).to(x.dtype)
    high = ops.sum(grad_edges * steps) / (grad_edges.size - 1)
    ends = (ops.sum(grad_edges) - high, ops.amin(x)), (high, ops.amax(x))
    for_least, for_greatest = (
        shared_by_ties(ops, g.reshape(1), x, y.reshape(1), False) for g, y in ends
    )
    return for_least + for_greatest


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    grad_bin_edges: Any,
    hist: Value,
    bin_edges: Any,
    arguments: dict[str, Any],
) -> dict[str, Any]:
    input, bins, bounds, weight, density = arguments.values()
    single = isinstance(bin_edges, Value)
    edges, pulls = ([x] if single else [*x] for x in (bin_edges, grad_bin_edges))
    points = input.reshape(input.size // len(edges), len(edges))
    coordinates = [points.narrow(1, d, 1).squeeze(1) for d in range(len(edges))]

    for_sums = grad
    if density:  # hist = sums / (their total * the cell's volume)
        moments = grad * hist
        for d, line in enumerate(edges):
            n = line.size - 1
            gaps = (line.narrow(0, 1, n) - line.narrow(0, 0, n)).reshape(
                n, *(1 for _ in edges[d + 1 :])
            )
            for_sums, narrowing = for_sums / gaps, (moments.sum_to(gaps.shape) / gaps).reshape(n)
            pulls[d] = pulls[d] + ops.pad(narrowing, (0, 1)) - ops.pad(narrowing, (1, 0))
        for_sums = for_sums - ops.sum(moments)

    found: dict[str, Any] = {"input": None, "bins": pulls}
    if "weight" in needs:
        cells = _cells(ops, coordinates, edges)
        shares = ops.take_rows(for_sums.reshape(hist.size), cells)
        if density:
            shares = shares / ops.sum(ops.where(ops.ge(cells, 0), weight.reshape(weight.size), 0))
        found["weight"] = shares.reshape(*weight.shape)
    if "input" in needs and bounds is None and not isinstance(bins, Value | list) and input.size:
        columns = [_for_extremes(ops, *pair) for pair in zip(coordinates, pulls)]
        found["input"] = ops.stack(columns, 1).reshape(*input.shape)
    return found
