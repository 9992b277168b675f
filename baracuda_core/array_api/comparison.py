"""Comparisons, which are exact between any two integers."""

import operator
from typing import Any

import numpy as np

from baracuda_core import ops
from baracuda_core.array_api import promotion
from baracuda_core.array_api.promotion import NUMBERS, Array, cast, dtype_of
from baracuda_core.base import dtypes

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def compare(name: str, x1: Any, x2: Any) -> Array:
    if isinstance(x1, NUMBERS):
        name, x1, x2 = _MIRRORED[name], x2, x1
    if promotion.is_plain(x1, x2):
        return promotion.internal(name)(x1, x2)
    holds, first = getattr(operator, name), dtype_of(x1)
    if isinstance(x2, np.generic):
        x2 = promotion.filled((), x2, dtype_of(x2), x1.device)
    elif isinstance(x2, NUMBERS):
        dtype = promotion.result_type(first, x2)
        if not promotion.fits(x2, dtype):
            return ops.full(x1.shape, holds(0, x2), dtype=dtypes.bool_, device=x1.device)
        if dtype.itemsize > 1 or not dtype.inexact:
            return promotion.binary(name, x1, x2)
        x2 = promotion.filled((), x2, dtype, x1.device)
    pair = first, dtype_of(x2)
    if dtypes.uint64 in pair and "int" in (dtype.kind for dtype in pair):
        negative, answer = (x1 < 0, holds(-1, 0)) if first.kind == "int" else (x2 < 0, holds(0, -1))
        unsigned = getattr(ops, name)(cast(x1, dtypes.uint64), cast(x2, dtypes.uint64))
        return ops.where(negative, answer, unsigned)
    return promotion.binary(name, _without_fp8(x1), _without_fp8(x2))


def _without_fp8(x: Array) -> Array:
    return cast(x, dtypes.float32) if dtype_of(x) in dtypes.GROUPS["fp8"] else x
