"""One draw a row, from the tokens that pass top-k, top-p and min-p."""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.families.sampling import penalty, sampler
from baracuda_core.families.sampling.batch import batch_of, by_row, check_per_row, flat_rows
from baracuda_core.families.sort.items import Ranking
from baracuda_core.families.sort.selection import plan_rank
from baracuda_core.families.uniform import uniform
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.rows import as_rows

# In the kernel's order: the names that a parameter goes by, and the value that turns it off.
_FILTERS = {("k", "top_k"): 0, ("p", "top_p"): 1, ("min_p",): 0, ("temperature",): 1}


def infer(arguments: dict[str, Any]) -> Spec:
    name, scores = next(iter(arguments.items()))
    batch = batch_of(name, scores)
    for names in _FILTERS:
        check_per_row(batch, {n: arguments.get(n) for n in names}, whole="k" in names)
    sampler.check_seeds(batch, arguments)
    if name == "logits":
        penalty.check(arguments)
    return Spec(batch, dtypes.int64)


def plan(p: Builder, arguments: dict[str, Any], output: Ref) -> None:
    name, scores = next(iter(arguments.items()))
    logits = name == "logits"
    if arguments.get("counts"):
        scores = p.empty(scores.shape, dtypes.float32)
        penalty.plan(p, arguments, scores)
    filters = [
        by_row(next((arguments[n] for n in names if arguments.get(n)), off))
        for names, off in _FILTERS.items()
    ]
    nested = bool(arguments.get("top_k") and arguments.get("top_p"))
    if p.on_host:
        _plan_host(p, flat_rows(scores), logits, nested, filters, arguments, output)
        return

    rows = as_rows(p, scores)
    count, n = rows.shape
    limits = p.empty((count, 1), dtypes.int64) if nested else None
    if limits:
        ranks = p.empty((count,), dtypes.int64)
        elementwise(p, "k - 1 if 0 < k < n else n - 1", ranks, dtypes.int64, k=filters[0], n=n)
        plan_rank(p, Ranking(rows, True, None, limits, 0, 1), ranks)
    spread = sampler.Spread.of(p, count, rows)
    types, values = zip(*(uniform(value, dtypes.float64) for value in filters))
    spread.launch(
        p,
        f"sample<{rows.dtype.ctype}, {int(logits)}, {spread.vec}, {spread.blocks}, "
        f"{', '.join(types)}>",
        *(rows, rows.strides[0], i32(n), i32(spread.chunk), i32(spread.kept)),
        *(sampler.rng(p, arguments), *values, limits, output),
    )


def _plan_host(
    p: Builder,
    rows: Ref,
    logits: bool,
    nested: bool,
    filters: list[Any],
    arguments: dict[str, Any],
    output: Ref,
) -> None:
    def run(frame: Frame) -> None:
        given, values = frame.value(filters), {n: frame.value(v) for n, v in arguments.items()}
        for row, x in enumerate(cast(frame.value(rows), dtypes.float64)):
            k, top_p, min_p, temperature = (float(sampler.of_row(value, row)) for value in given)
            uniforms = (sampler.unit_uniform(values, row, n) for n in range(len(x)))
            token = _sample(x, logits, nested, int(k), top_p, min_p, temperature, uniforms)
            frame.value(output).flat[row] = token

    p.callback(run)


def _sample(
    x: Array,
    logits: bool,
    nested: bool,
    k: int,
    p: float,
    min_p: float,
    temperature: float,
    uniforms: Any,
) -> int:
    """The kernel's method, in float64."""
    peak, n = x.max(), len(x)
    if not (np.isfinite(peak) if logits else sampler.is_distribution(x)):
        return -1
    k = k if 0 < k < n else n
    if k == 1 or not p > 0 or not temperature > 0:
        return int(x.argmax())
    weights = np.where(x > -np.inf, np.exp((x - peak) / temperature), 0) if logits else x.copy()
    if nested:
        weights[np.argsort(-x, kind="stable")[k:]] = 0
    budget = p * weights.sum() if p < 1 else np.inf
    if min_p > 0:
        weights[weights < min(min_p, 1) * weights.max()] = 0
    while True:
        token = sampler.draw(weights, next(uniforms))
        ahead = (x > x[token]) | ((x == x[token]) & (np.arange(n) < token))
        weights = weights * ahead
        if not weights.any() or (ahead.sum() < k and weights.sum() < budget):
            return token
