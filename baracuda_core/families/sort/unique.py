"""unique and unique_consecutive: runs of equal elements, or of equal slices along an axis.

The trait `sorts` says whether they are put in order first.
"""

from math import prod
from typing import Any

import numpy as np

from baracuda_core import dtypes, geometry
from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.catalog.op import Op
from baracuda_core.errors import require
from baracuda_core.families.map import Exact, Position, Table, elementwise
from baracuda_core.families.reduce import SUM, reduce
from baracuda_core.families.sort.compaction import compact
from baracuda_core.families.sort.order import length_along
from baracuda_core.families.sort.ranks import sorted_rows
from baracuda_core.families.sort.search import search_rows
from baracuda_core.formula.functions import Array
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value


def count(op: Op, ops: Ops, input: Value, dim: int | None) -> Any:
    _shapes(input, dim, 0)
    return ops.count_runs(input, dim, op.traits["sorts"])


def _shapes(input: Spec, dim: int | None, size: int) -> tuple[geometry.Shape, geometry.Shape]:
    """Of the values and of the inverse."""
    if dim is None:
        return (size,), input.shape
    require(input.ndim > 0, "'input' is 0-d, so 'dim' must be None")
    dim = geometry.axis(dim, input.ndim)
    return geometry.replaced(input.shape, dim, size), (input.shape[dim],)


def infer(
    input: Spec, return_inverse: bool, return_counts: bool, dim: int | None, size: int
) -> tuple[Spec, Spec | None, Spec | None]:
    require(type(size) is not int or size >= 0, "'size' cannot be negative")
    values, inverse = _shapes(input, dim, size)
    return (
        Spec(values, input.dtype),
        Spec(inverse, dtypes.int64) if return_inverse else None,
        Spec((size,), dtypes.int64) if return_counts else None,
    )


def infer_count() -> Spec:
    return Spec((), dtypes.int64)


def _lexicographic_keys(p: Builder, columns: Ref) -> Ref:
    """One row that orders as the columns of a matrix do. Each round replaces values by their ranks
    within a row, and joins the rows in pairs."""
    n = columns.shape[1]
    while (rows := columns.shape[0]) > 1:
        pairs = geometry.ceil_div(rows, 2)
        joined, top = p.empty((pairs, n), dtypes.int64), p.workspace_top
        ranks = p.zeros((pairs, 2, n), dtypes.int64)
        search_rows(p, sorted_rows(p, columns)[0], columns, ranks.view((rows, n)))
        elementwise(
            p, "a * base + b", joined, a=ranks.select(1, 0), b=ranks.select(1, 1), base=n + 1
        )
        columns, p.workspace_top = joined, top
    return columns


def _taken(p: Builder, rows: Ref, order: Ref) -> Ref:
    """index_select lacks the wider unsigned dtypes, so they pass as signed ones."""
    signed = dtypes.BY_NAME[rows.dtype.name.removeprefix("u")]
    taken: Ref = p.ops.index_select(rows.view(rows.shape, rows.strides, 0, signed), 0, order)
    return taken.view(taken.shape, taken.strides, 0, rows.dtype)


def _find_runs(p: Builder, input: Ref, dim: int | None, sorts: bool) -> tuple[Ref, Ref | None, Ref]:
    """The slices as rows, their origins if they were sorted, and flags on each run's first."""
    n = input.size if dim is None else length_along(input, dim)
    moved = input if dim is None else input.movedim(dim, 0)
    width = 1 if dim is None else prod(moved.shape[1:])
    rows, order = moved.reshape(n, width), None
    if sorts and rows.size:
        keys, order = sorted_rows(p, _lexicographic_keys(p, rows.permute(1, 0)))
        order = order.view((n,))
        rows = keys.view((n, 1)) if width == 1 else _taken(p, rows, order)
    heads = p.empty((n, 1), dtypes.bool_)
    if width == 1:
        x, at = Table(rows, 0, p.bad_index("input")), Position((n, 1), 0)
        elementwise(p, "here != x[at - 1] if at > 0 else True", heads, here=rows, x=x, at=at)
    elif n:
        elementwise(p, "True", heads.narrow(0, 0, 1))
        a, b = (Exact(rows.narrow(0, start, n - 1)) for start in (0, 1))
        rest = heads.narrow(0, 1, n - 1)
        reduce(p, SUM, "cast(a != b)", [1], rest, "total > 0", dtypes.int64, a=a, b=b)
    return rows, order, heads


def plan_count(p: Builder, input: Ref, dim: int | None, sorts: bool, output: Ref) -> None:
    p.ops.count_nonzero(_find_runs(p, input, dim, sorts)[2], out=output)


def _number_on_host(
    heads: Array, starts: Array, order: Array | None, inverse: Array | None
) -> None:
    found = np.flatnonzero(heads)[: len(starts)]
    starts[: len(found)] = found
    if inverse is not None:
        inverse[slice(None) if order is None else order] = np.cumsum(heads) - 1


def plan(
    p: Builder,
    op: Op,
    input: Ref,
    dim: int | None,
    size: int,
    fill_value: Any,
    values: Ref,
    inverse: Ref | None,
    counts: Ref | None,
) -> None:
    rows, order, heads = _find_runs(p, input, dim, op.traits["sorts"])
    n, starts = heads.size, p.empty((size + 1,), dtypes.int64)
    elementwise(p, "n", starts, n=n)  # runs that do not exist are empty, and lie at the end
    if p.on_host:
        p.host(_number_on_host, heads, starts, order, inverse and inverse.view((n,)))
    elif n:
        compact(p, "Runs", struct(heads, starts, size, order, inverse), 1, n)

    begins, target = starts.narrow(0, 0, size), values.movedim(dim or 0, 0)
    elementwise(p, "end - begin", [counts], begin=begins, end=starts.narrow(0, 1, size))
    elementwise(
        p,
        "x[i] if i < n else fill",
        target,
        x=Table(rows.reshape(n, *target.shape[1:]), 0, p.bad_index("input")),
        i=Exact(begins.view((size, *(1 for _ in target.shape[1:])))),
        n=Exact(n),
        fill=fill_value,
        compute=input.dtype.wide,
    )
