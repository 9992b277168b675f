"""The segment ops. The trait `reduce` names the reduction, as scatter_reduce does."""

from math import prod
from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.factors import Factors
from baracuda_core.families.indexing import combining
from baracuda_core.families.indexing.constants import constant, filled
from baracuda_core.families.indexing.lookup import Lookup, widened
from baracuda_core.families.indexing.runs import Runs, reduce_runs
from baracuda_core.families.indexing.scattering import scatter
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.formulas import elementwise

_MODES = (None, "drop", "fill", "promise_in_bounds", "clip")


def count(ops: Ops, segment_ids: Value) -> Any:
    checks.subscripts(segment_ids=segment_ids)
    if segment_ids.size == 0:
        return 0
    return ops.map("maximum(top + 1, 0)", dtypes.int64, top=ops.max(widened(segment_ids)))


def infer(data: Spec, segment_ids: Spec, num_segments: int, mode: str | None) -> Spec:
    checks.subscripts(segment_ids=segment_ids)
    checks.one_of(_MODES, mode=mode)
    checks.dynamic_size(num_segments=num_segments)
    checks.shape(data.shape[:1], segment_ids=segment_ids)
    return Spec((num_segments, *data.shape[1:]), data.dtype)


def _clipped(ops: Ops, ids: Any, segments: int, mode: str | None) -> Any:
    if mode != "clip":
        return widened(ids)
    ids = ids if ids.dtype is dtypes.uint64 else widened(ids)  # a large one would turn negative
    return widened(ops.map("minimum(maximum(i, 0), top)", ids.dtype, i=ids, top=segments - 1))


def plan(
    p: Builder,
    sku: Sku,
    data: Ref,
    segment_ids: Ref,
    indices_are_sorted: bool,
    mode: str | None,
    output: Ref,
    *,
    reduction: Literal["sum", "mean", "prod", "amax", "amin"],
) -> None:
    segments, columns = output.shape[0], prod(data.shape[1:])
    combine, deterministic = combining.BY_NAME[reduction], sku.entry.deterministic
    data, output = data.reshape(segment_ids.size, columns), output.view((segments, columns))
    ids = _clipped(p.ops, segment_ids.reshape(segment_ids.size), segments, mode)
    lookup = Lookup.of_slices(ids, 0, 2, None)
    if indices_are_sorted or (deterministic and reduction == "mean"):
        runs = (Runs.of_sorted if indices_are_sorted else Runs.of_unsorted)(p, ids, segments)
        counts = runs.lengths(p) if reduction == "mean" else None
        # The identity of a widened integer would not narrow to that of the integer.
        narrows = combining.total_dtype(data.dtype) is not data.dtype.wide
        identity = combine.identity(data.dtype)
        initial = constant(p, output.shape, identity, data.dtype) if narrows else None
        reduce_runs(p, output, data, runs, combine, counts=counts, initial=initial)
    elif reduction == "mean":
        sums, counts = p.empty(output.shape, data.dtype.wide), p.empty((segments, 1), dtypes.int64)
        scatter(p, sums, 0, data, lookup, combine, deterministic)
        ones = constant(p, (ids.size, 1), 1, counts.dtype)
        scatter(p, counts, 0, ones, lookup, combine, deterministic)
        elementwise(p, "x / cast(maximum(n, 1))", output, x=sums, n=Exact(counts))
    else:
        scatter(p, output, combine.identity(data.dtype), data, lookup, combine, deterministic)


def sum_gradient(ops: Ops, grad: Value, segment_ids: Value, mode: str | None) -> Any:
    return ops.take_rows(grad, _clipped(ops, segment_ids, grad.shape[0], mode))


def mean_gradient(
    ops: Ops, grad: Value, segment_ids: Value, indices_are_sorted: bool, mode: str | None
) -> Any:
    ids, segments = _clipped(ops, segment_ids, grad.shape[0], mode), grad.shape[0]
    ones = filled(ops, ids, 1, dtypes.int64, (*ids.shape, *(1,) * (grad.ndim - 1)))
    counts = ops.segment_sum(ones, ids, segments, indices_are_sorted)
    g, n = (ops.take_rows(table, ids) for table in (grad, counts))
    return ops.map("g if n == cast(0) else g / n", grad.dtype, g=g, n=n)


def extreme_gradient(
    ops: Ops,
    grad: Value,
    data: Value,
    segment_ids: Value,
    indices_are_sorted: bool,
    mode: str | None,
    output: Value,
) -> Any:
    """Ties share the gradient."""
    ids = _clipped(ops, segment_ids, grad.shape[0], mode)
    wins = ops.map("x == y", dtypes.int32, x=data, y=ops.take_rows(output, ids))
    ties = ops.segment_sum(wins, ids, grad.shape[0], indices_are_sorted)
    shares = ops.take_rows(ops.map("g / n", grad.dtype, g=grad, n=ties), ids)
    return ops.map("g if w else cast(0)", grad.dtype, g=shares, w=wins)


def product_gradient(
    ops: Ops,
    grad: Value,
    data: Value,
    segment_ids: Value,
    indices_are_sorted: bool,
    mode: str | None,
) -> Any:
    ids = _clipped(ops, segment_ids, grad.shape[0], mode)
    own, options = Factors.of(ops, data), (ids, grad.shape[0], indices_are_sorted)
    whole = (
        ops.segment_prod(own.nonzero, *options),
        *(ops.segment_sum(x, *options) for x in own[1:]),
    )
    g, *of_segments = (ops.take_rows(table, ids) for table in (grad, *whole))
    return own.gradient(ops, g, Factors(*of_segments))
