"""The reducers of kernels_cu/include/reducers.cuh, with their NumPy twins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.formula.functions import Array


class Reducer(NamedTuple):
    ctype: str
    fields: tuple[str, ...]  # which a `finish` formula may read
    host: Callable[[Array], tuple[Any, ...]]  # over the last axis

    @property
    def ordered(self) -> bool:
        """Whether it reports positions, so that the reduced axes must keep their order."""
        return "index" in self.fields


def _extremum(find: Callable[..., Any]) -> Callable[[Array], tuple[Any, ...]]:
    def host(terms: Array) -> tuple[Any, ...]:
        index = find(terms, axis=-1, keepdims=True)
        return np.take_along_axis(terms, index, -1)[..., 0], index[..., 0]

    return host


def _sum_exp(terms: Array) -> tuple[Any, ...]:
    peak = np.fmax.reduce(terms, -1, keepdims=True, initial=-np.inf)
    return peak[..., 0], np.exp(terms - np.where(peak == -np.inf, 0, peak)).sum(-1)


SUM = Reducer("Sum", ("total",), lambda terms: (terms.sum(-1, dtype=terms.dtype),))
MAX = Reducer("Max", ("value", "index"), _extremum(np.argmax))
MIN = Reducer("Min", ("value", "index"), _extremum(np.argmin))
SUM_EXP = Reducer("SumExp", ("peak", "total"), _sum_exp)
