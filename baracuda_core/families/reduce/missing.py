"""Reductions for which NaN marks a missing value. JAX's reduce nothing if `axis` is empty."""

from math import inf
from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.map.traits import Rows
from baracuda_core.families.reduce.axes import Dims, reduced_count
from baracuda_core.families.reduce.rows import reduced

_SPREAD = """
x = a if where is None or where else nan
count, _, about_own = nan_moments(x)
gap = x - mean
squares = about_own if mean is None else sum(0 if isnan(x) else real(conj(gap) * gap))
freedom = count - real(ddof)
variance = squares / freedom if freedom > 0 else 1
(sqrt(variance) if root else variance) if freedom > 0 else nan"""


def _filled(ops: Ops, x: Value, fill: float) -> Any:
    return ops.map("fill if isnan(x) else x", x.dtype, x=x, fill=fill) if x.dtype.inexact else x


def nansum(ops: Ops, input: Value, dim: Dims, keepdim: bool, dtype: DType | None) -> Any:
    return ops.sum(_filled(ops, input, 0), dim, keepdim, dtype=dtype)


def _rows(a: Spec, axis: Dims, keepdims: bool, where: Spec | None, mean: Spec | None) -> Rows:
    checks.dtype(dtypes.bool_, where=where)
    checks.broadcasts(a.shape, where=where, mean=mean)
    if axis != ():
        return reduced(a, axis, keepdims)
    given = {"a": a, "where": where, "mean": mean}
    return Rows([-1], {name: (*x.shape, 1) for name, x in given.items() if x}, reduced=a.shape)


def extreme_rows(a: Spec, axis: Dims, keepdims: bool, initial: Any, where: Spec | None) -> Rows:
    if initial is None:
        require(where is None, "'where' may leave nothing, so it needs an 'initial'")
        some = axis == () or reduced_count(a, axis) != 0
        require(some, "'a' has an empty axis, so it needs an 'initial'")
    return _rows(a, axis, keepdims, where, None)


def position(ops: Ops, a: Value, axis: int | None, keepdims: bool, *, greatest: bool) -> Any:
    find = ops.argmax if greatest else ops.argmin
    if not a.dtype.inexact:
        return find(a.to(dtypes.uint8) if a.dtype is dtypes.bool_ else a, axis, keepdims)
    found = find(_filled(ops, a, -inf if greatest else inf), axis, keepdims)
    return ops.where(ops.all(ops.isnan(a), axis, keepdims), -1, found)


def spread(
    ops: Ops,
    a: Value,
    axis: Dims,
    dtype: DType | None,
    ddof: float,
    keepdims: bool,
    where: Value | None,
    mean: Value | None,
    *,
    root: bool,
) -> Any:
    rows, own = _rows(a, axis, keepdims, where, mean), a.dtype.inexact_of_size
    compute = dtypes.promote_types(own, (dtype or own).inexact_of_size).wide
    given = {"a": a.to(compute), "where": where, "mean": mean and mean.to(compute)}
    tensors = {name: x and x.reshape(*rows.shapes.get(name, x.shape)) for name, x in given.items()}
    made = ops.along(_SPREAD, rows.axes, dtype or own.real, ddof=ddof, root=root, **tensors)
    return made.reshape(*rows.reduced or ())
