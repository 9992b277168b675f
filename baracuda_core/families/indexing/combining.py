"""How values that meet at one place are combined. Each way is a struct of combine.cuh."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends.arguments import Packed, number_dtype
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Number
from baracuda_core.ir.functions import Array
from baracuda_core.ir.wide_product import products


class Combine(NamedTuple):
    ctype: str
    ufunc: np.ufunc | None

    def identity(self, dtype: DType) -> float:
        if self not in (MAX, MIN):
            return int(self is PRODUCT)
        if dtype.kind == "bool":
            return int(self is MIN)
        if dtype.inexact:
            return -np.inf if self is MAX else np.inf
        limits = np.iinfo(dtype.numpy)
        return limits.min if self is MAX else limits.max

    def at(self, totals: Array, places: Any, values: Array) -> None:
        if self.ufunc is None:
            totals[places] = values
        elif self is PRODUCT and totals.dtype.kind in "fc":
            _multiply_at(totals, places, values)
        else:
            self.ufunc.at(totals, places, values)

    def is_wide(self, dtype: DType) -> bool:
        """Whether partial results carry an exponent of their own, which no atomic can combine."""
        return self is PRODUCT and dtype.inexact

    def depends_on_order(self, dtype: DType) -> bool:
        return self is ASSIGN or (dtype.inexact and self in (SUM, PRODUCT))


def _multiply_at(totals: Array, places: Any, values: Array) -> None:
    own = np.arange(totals.size)
    theirs, values = np.broadcast_arrays(own.reshape(totals.shape)[places], values)
    owners, factors = np.append(own, theirs), np.append(totals, values)
    found = products(factors[owners.argsort(kind="stable")], np.bincount(owners))
    totals[...] = found.reshape(totals.shape)


ASSIGN = Combine("Assign", None)
SUM = Combine("Add", np.add)
PRODUCT = Combine("Multiply", np.multiply)
MAX = Combine("Extreme<true>", np.maximum)
MIN = Combine("Extreme<false>", np.minimum)
BY_NAME = {"sum": SUM, "mean": SUM, "prod": PRODUCT, "amax": MAX, "amin": MIN}


def total_dtype(dtype: DType) -> DType:
    """In which values are combined. Atomics are at least 32 bits wide."""
    return dtypes.int32 if not dtype.inexact and dtype.itemsize < 4 else dtype.wide


@contextmanager
def widened_sums(p: Builder, result: Ref | None) -> Iterator[Any]:
    """Zeros to add into, which are rounded to a dense `result` once, at the end."""
    if result is None or result.dtype.wide is result.dtype:
        yield result and p.clear(result)
    else:
        yield (sums := p.zeros(result.shape, result.dtype.wide))
        p.copy(result, sums)


def scale_argument(p: Builder, scale: Ref | Number | None, dtype: DType) -> tuple[str, Packed]:
    """The type and the value of a kernel's Scale."""
    if scale is None:
        return "Nothing", Packed(bytes(1), 1)
    stored = number_dtype(dtype)
    return f"Scalar<{stored.ctype}>", p.scalar(scale, stored)
