"""The gradient of class weights.

A sum of losses is linear in them, sum_c w_c * a_c. A mean over class indices divides that by
D = sum_c w_c * n_c, where n_c counts the samples of class c.
"""

from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.indexing.constants import filled


def sums_by_class(
    ops: Ops, terms: Value, target: Value, weight: Spec, ignored: int | None = None
) -> Any:
    """`terms` has one for each sample, or one for all."""
    formula = "t if ignored is None else cast(-1) if t == ignored else t"
    keys = ops.map(formula, dtypes.int64, t=target.to(dtypes.int64), ignored=ignored)
    terms = terms.reshape(terms.size).broadcast_to((keys.size,))
    zeros = filled(ops, terms, 0, shape=(weight.size,))
    sums = ops.put_rows(zeros, keys.reshape(keys.size), terms, True, reported=True)
    return sums.reshape(*weight.shape)


def gradient(
    ops: Ops, slopes: Value, weight: Value, target: Value, ignored: int, divisor: Value | None
) -> Any:
    """From `slopes`, which is the gradient with the divisor held fixed."""
    if divisor is None or target.dtype.inexact:
        return slopes
    grad_divisor = -ops.sum(slopes * weight.to(slopes.dtype)) / divisor
    return slopes + sums_by_class(ops, grad_divisor, target, weight, ignored)
