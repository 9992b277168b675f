"""The reducers of kernels_cu/include/reducers.cuh, with their NumPy twins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.base.dtypes import DType, int64
from baracuda_core.ir.functions import Array
from baracuda_core.ir.wide_product import products


class Reducer(NamedTuple):
    ctype: str
    fields: tuple[str, ...]  # which a `finish` formula may read
    host: Callable[[Array], tuple[Any, ...]]  # over the last axis
    private: int = 0  # members of its state besides the fields

    @property
    def ordered(self) -> bool:
        """Whether it reports positions, so that the reduced axes must keep their order."""
        return "index" in self.fields

    def dtypes(self, term: DType) -> list[DType]:
        special = {"index": int64, "count": term.real, "m2": term.real}
        return [special.get(field, term) for field in self.fields]

    def state_bytes(self, compute: DType) -> int:
        """An upper bound."""
        return (len(self.fields) + self.private) * max(compute.itemsize, 8 * self.ordered)


def _extremum(find: Callable[..., Any]) -> Callable[[Array], tuple[Any, ...]]:
    def host(terms: Array) -> tuple[Any, ...]:
        index = find(terms, axis=-1, keepdims=True)
        return np.take_along_axis(terms, index, -1)[..., 0], index[..., 0]

    return host


def _argmax_or_last_nan(terms: Array, axis: int, keepdims: bool) -> Any:
    nans = np.flip(terms != terms, axis)
    last = terms.shape[axis] - 1 - nans.argmax(axis, keepdims=keepdims)
    return np.where(nans.any(axis, keepdims=keepdims), last, terms.argmax(axis, keepdims=keepdims))


def _fold(combine: np.ufunc) -> Callable[[Array], tuple[Any, ...]]:
    return lambda terms: (combine.reduce(terms, -1, dtype=terms.dtype),)


def _bound(combine: np.ufunc, side: int) -> Callable[[Array], tuple[Any, ...]]:
    """Of nothing it is the dtype's lowest value (side 0) or its highest (1), as in the kernels."""

    def host(terms: Array) -> tuple[Any, ...]:
        ends: tuple[float, float] = (False, True) if terms.dtype == bool else (-np.inf, np.inf)
        if terms.dtype.kind in "iu":
            ends = np.iinfo(terms.dtype).min, np.iinfo(terms.dtype).max
        return (combine.reduce(terms, -1, initial=ends[side]),)

    return host


def _scaled_product(terms: Array) -> tuple[Any, ...]:
    if not terms.size:
        return (terms.prod(-1),)
    lengths = np.full(terms.size // terms.shape[-1], terms.shape[-1])
    return (products(terms.ravel(), lengths).reshape(terms.shape[:-1]),)


def _sum_exp(*unshifted: float) -> Callable[[Array], tuple[Any, ...]]:
    def host(terms: Array) -> tuple[Any, ...]:
        peak = np.fmax.reduce(terms, -1, keepdims=True, initial=-np.inf)
        return peak[..., 0], np.exp(terms - np.where(np.isin(peak, unshifted), 0, peak)).sum(-1)

    return host


def _moments(terms: Array) -> tuple[Any, ...]:
    count = terms.real.dtype.type(terms.shape[-1])
    pivot = terms[..., :1].sum(-1, keepdims=True)
    shifted = terms - pivot
    offset = shifted.sum(-1, keepdims=True) / max(count, 1)
    return count, (pivot + offset)[..., 0], np.square(np.abs(shifted - offset)).sum(-1)


def _nan_moments(terms: Array) -> tuple[Any, ...]:
    known = terms == terms
    count = known.sum(-1, keepdims=True).astype(terms.real.dtype)
    pivot = np.fmax.reduce(terms, -1, keepdims=True, initial=np.nan)
    offset = np.where(known, terms - pivot, 0).sum(-1, keepdims=True) / np.maximum(count, 1)
    m2 = np.square(np.abs(np.where(known, terms - pivot - offset, 0))).sum(-1)
    return count[..., 0], np.where(count, pivot + offset, 0)[..., 0], m2


SUM = Reducer("Sum", ("total",), _fold(np.add))
PROD = Reducer("Prod", ("total",), _fold(np.multiply))
SCALED_PROD = Reducer("ScaledProd", ("total",), _scaled_product, private=1)  # PROD, of floats
AMAX = Reducer("Amax", ("total",), _bound(np.maximum, 0))
AMIN = Reducer("Amin", ("total",), _bound(np.minimum, 1))
MAX = Reducer("Max", ("value", "index"), _extremum(np.argmax))
MIN = Reducer("Min", ("value", "index"), _extremum(np.argmin))
POOLING_MAX = Reducer("PoolingMax", ("value", "index"), _extremum(_argmax_or_last_nan))
MOMENTS = Reducer("Moments", ("count", "mean", "m2"), _moments, private=1)
NAN_MOMENTS = Reducer("NanMoments", MOMENTS.fields, _nan_moments, private=1)
SUM_EXP = Reducer("SumExp", ("peak", "total"), _sum_exp(-np.inf))
SATURATING_SUM_EXP = Reducer("SaturatingSumExp", ("peak", "total"), _sum_exp(-np.inf, np.inf))
REDUCERS = {found.ctype: found for found in [*globals().values()] if isinstance(found, Reducer)}
