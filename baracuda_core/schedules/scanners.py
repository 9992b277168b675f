"""The scanners of kernels_cu/scan/scanners.cuh, with their NumPy twins."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.ir.functions import Array
from baracuda_core.ir.wide_product import FARTHEST, shifted, split

States = Sequence[Array]  # an array for each field
_Merge = Callable[[States, States], States]


class Scanner(NamedTuple):
    ctype: str
    fields: tuple[str, ...]  # which a `finish` formula may read
    merge: _Merge  # (earlier, later)
    identity: tuple[float, ...] = ()  # for those that may be exclusive
    lift: Callable[..., States] | None = None  # makes the fields, unless the term gives them

    def inclusive(self, states: States) -> States:
        """Along the first axis, in a tree: linear work, and rounding errors that grow as log(n)."""
        length = len(states[0])
        if length < 2:
            return states
        odd = self.inclusive(self.merge([s[:-1:2] for s in states], [s[1::2] for s in states]))
        even = self.merge([s[: (length - 1) // 2] for s in odd], [s[2::2] for s in states])
        results = [np.array(s) for s in states]
        for result, *parts in zip(results, odd, even):
            result[1::2], result[2::2] = parts
        return results

    def exclusive(self, states: States) -> States:
        shifted = zip(states, self.identity, strict=True)
        return self.inclusive([np.insert(s[:-1], 0, unit, 0) for s, unit in shifted])


def _choose(condition: Array, a: States, b: States) -> States:
    return [np.where(condition, *pair) for pair in zip(a, b)]


def _record(matches: Callable[..., Any]) -> _Merge:
    return lambda a, b: _choose(np.isnan(b[0]) | matches(b[0], a[0]), b, a)


def _scaled_sum(a: States, b: States) -> States:
    high, low = _choose(a[0] >= b[0], a, b), _choose(a[0] >= b[0], b, a)
    return high[0], high[1] + low[1] * np.exp(np.where(low[0] == high[0], 0, low[0] - high[0]))


def _affine(a: States, b: States) -> States:
    return a[0] * b[0], np.where(a[1] == 0, 0, b[0] * a[1]) + b[1]


def _wide_product(a: States, b: States) -> States:
    return split(a[0] * b[0], a[1] + b[1])


def _wide_map(x: Array, g: Array) -> States:
    factor = split(x)
    return *factor, *_wide_product(factor, split(g))


def _wide_affine(a: States, b: States) -> States:
    carried, exponent = _choose(a[2] == 0, a[2:], _wide_product(b, a[2:]))
    top = np.maximum(exponent, b[3])
    total = shifted(carried, exponent - top) + shifted(b[2], b[3] - top)
    return *_wide_product(a, b), *split(total, top)


def _run_sum(a: States, b: States) -> States:
    return b[0], np.where(a[0] == b[0], a[1] + b[1], b[1])


RUNNING_SUM = Scanner("Sum", ("total",), lambda a, b: [a[0] + b[0]], (0,))
RUNNING_PRODUCT = Scanner("Prod", ("total",), lambda a, b: [a[0] * b[0]], (1,))
RECORD_HIGH = Scanner("RecordHigh", ("value", "index"), _record(np.greater_equal))
RECORD_LOW = Scanner("RecordLow", ("value", "index"), _record(np.less_equal))
SCALED_SUM = Scanner("ScaledSum", ("peak", "weight"), _scaled_sum)
AFFINE = Scanner("Affine", ("factor", "term"), _affine, (1, 0))
WIDE_PRODUCT = Scanner("WideProduct", ("factor", "factor_exponent"), _wide_product, (1, 0), split)
WIDE_AFFINE = Scanner(
    "WideAffine",
    (*WIDE_PRODUCT.fields, "term", "term_exponent"),
    _wide_affine,
    (1, 0, 0, -FARTHEST),
    _wide_map,
)
RUN_SUM = Scanner("RunSum", ("key", "total"), _run_sum)
