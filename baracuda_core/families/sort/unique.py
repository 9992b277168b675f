"""unique and unique_consecutive: runs of equal elements, or of equal slices along an axis.

The trait `sorts` says whether they are put in order first.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Counted, Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.sort.compaction import compact
from baracuda_core.families.sort.order import length_along
from baracuda_core.families.sort.ranks import sorted_rows, take_ranks
from baracuda_core.families.sort.search import search_rows
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def count(
    op: Op,
    ops: Ops,
    input: Value,
    return_inverse: bool,
    return_counts: bool,
    dim: int | None,
    *,
    sorts: bool,
) -> Any:
    _shapes(input, dim, 0)
    if dim is not None:
        return ops.find_runs(input, dim, sorts, False, False)
    found, values, *rest = ops.find_runs(input, None, sorts, return_inverse, return_counts)

    def results(part: Callable[[Value, int], Value]) -> list[Value | None]:
        counts = part(rest[-1], 1) - part(rest[-1], 0) if return_counts else None
        return [part(values, 0), rest[0] if return_inverse else None, counts]

    return Counted(found, results) if input.dtype in op.dtypes else found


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
    checks.dynamic_size(size=size)
    values, inverse = _shapes(input, dim, size)
    return (
        Spec(values, input.dtype),
        Spec(inverse, dtypes.int64) if return_inverse else None,
        Spec((size,), dtypes.int64) if return_counts else None,
    )


def infer_runs(
    input: Spec, dim: int | None, return_inverse: bool, return_starts: bool
) -> tuple[Spec | None, ...]:
    return (
        Spec((), dtypes.int64),
        Spec((input.size,), input.dtype) if dim is None else None,
        Spec(_shapes(input, dim, 0)[1], dtypes.int64) if return_inverse else None,
        Spec((input.size + 1,), dtypes.int64) if return_starts else None,
    )


def _lexicographic_keys(p: Builder, columns: Ref) -> Ref:
    """One row that orders as the columns of a matrix do. Each round replaces values by their ranks
    within a row, and joins the rows in pairs."""
    n = columns.shape[1]
    while (rows := columns.shape[0]) > 1:
        pairs = geometry.ceil_div(rows, 2)
        joined = p.empty((pairs, n), dtypes.int64)
        with p.scratch():
            ranks = p.zeros((pairs, 2, n), dtypes.int64)
            search_rows(p, sorted_rows(p, columns)[0], columns, ranks.view((rows, n)))
            a, b = ranks.select(1, 0), ranks.select(1, 1)
            elementwise(p, "a * base + b", joined, a=a, b=b, base=n + 1)
        columns = joined
    return columns


def _ordered(
    p: Builder, input: Ref, dim: int | None, sorts: bool, traced: bool
) -> tuple[Ref, Ref | None]:
    """The slices as rows, and if they were sorted and are to be `traced`, their origins."""
    n = input.size if dim is None else length_along(input, dim)
    moved = input if dim is None else input.movedim(dim, 0)
    width = 1 if dim is None else prod(moved.shape[1:])
    rows = moved.reshape(n, width)
    if not sorts or not rows.size:
        return rows, None
    is_complex = rows.dtype.kind == "complex"
    parts = p.dense(rows).view((n, 2 * width), dtype=rows.dtype.real) if is_complex else rows
    if parts.shape[1] > 1:
        origins = sorted_rows(p, _lexicographic_keys(p, parts.permute(1, 0)))[1].view((n,))
        return p.ops.index_select(rows, 0, origins), origins
    keys, order = p.empty((n, 1), rows.dtype), p.empty((n, 1), dtypes.int64) if traced else None
    take_ranks(p, rows, 0, keys, order)
    return keys, order


def _heads(p: Builder, rows: Ref) -> Ref:
    """Flags on the rows that differ from the one before."""
    n = rows.shape[0]
    heads = p.empty((n, 1), dtypes.bool_)
    elementwise(p, "True", heads.narrow(0, 0, 1))
    a, b = (Exact(rows.narrow(0, start, n - 1)) for start in (0, 1))
    rest = heads.narrow(0, 1, n - 1)
    reduce(p, SUM, "cast(a != b)", [1], rest, "total > 0", dtypes.int64, a=a, b=b)
    return heads


def _number_runs(
    p: Builder,
    rows: Ref,
    order: Ref | None,
    size: int,
    values: Ref | None,
    starts: Ref | None,
    inverse: Ref | None,
    found: Ref | None,
) -> None:
    """As `Runs` of compact.cu. `values` are for rows of one element."""
    n, flagged = rows.shape[0], rows.shape[1] != 1
    if not n:
        for ref in filter(None, (starts, found)):
            p.clear(ref)
        return
    elements, wide = _heads(p, rows) if flagged else rows, rows.dtype.wide

    def on_host(x: Array, order: Any, values: Any, starts: Any, inverse: Any, found: Any) -> None:
        x = x[:, 0]
        heads = x if flagged else np.append(True, cast(x[1:], wide) != cast(x[:-1], wide))
        places = np.append(np.flatnonzero(heads), n)
        for target, made in (values, x[places[:-1]]), (starts, places[: size + 1]):
            if target is not None:
                target[: len(made)] = made
        if inverse is not None:
            inverse[slice(None) if order is None else order.ravel()] = np.cumsum(heads) - 1
        if found is not None:
            found[...] = len(places) - 1

    if p.on_host:
        p.host(on_host, elements, order, values, starts, inverse and inverse.view((n,)), found)
    else:
        line = elements if elements.strides[0] == 1 else p.dense(elements)
        argument = struct(line, order, n, size, values, starts, inverse, found)
        flags = ", ".join(str(bool(flag)).lower() for flag in (flagged, values, starts, inverse))
        compact(p, f"Runs<{line.dtype.ctype}, {flags}>", argument, 1, n)


def plan_runs(p: Builder, input: Ref, dim: int | None, sorts: bool, outputs: list[Any]) -> None:
    found, values, inverse, starts = outputs
    rows, order = _ordered(p, input, dim, sorts, inverse is not None)
    _number_runs(p, rows, order, rows.shape[0], values, starts, inverse, found)


def plan(
    p: Builder,
    input: Ref,
    dim: int | None,
    size: int,
    fill_value: Any,
    values: Ref,
    inverse: Ref | None,
    counts: Ref | None,
    *,
    sorts: bool,
) -> None:
    rows, order = _ordered(p, input, dim, sorts, inverse is not None)
    n, starts = rows.shape[0], p.empty((size + 1,), dtypes.int64)
    elementwise(p, "n", starts, n=n)  # runs that do not exist are empty, and lie at the end
    _number_runs(p, rows, order, size, None, starts, inverse, None)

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


def gradient(
    ops: Ops, needs: set[str], grad: Value, input: Value, dim: int | None, size: int, *, sorts: bool
) -> dict[str, Value]:
    return _shared(ops, sorts, needs, grad, input, dim, size)


def runs_gradient(ops: Ops, grad_values: Value, input: Value, sorts: bool) -> dict[str, Value]:
    return _shared(ops, sorts, set(), grad_values, input, None, input.size)


def _shared(
    ops: Ops, sorts: bool, needs: set[str], grad: Value, input: Value, dim: int | None, size: int
) -> dict[str, Value]:
    """Equal elements share their value's gradient."""
    find = ops.unique if sorts else ops.unique_consecutive
    _, inverse, counts = find(input, return_inverse=True, return_counts=True, dim=dim, size=size)
    rows = grad.movedim(dim or 0, 0)
    values = {"g": rows, "n": counts.reshape(size, *(1,) * (rows.ndim - 1))}
    spread = ops.take_rows(ops.map("g / maximum(n, 1.0)", grad.dtype, **values), inverse)
    found = {"input": spread if dim is None else spread.movedim(0, dim)}
    if "fill_value" in needs:
        found["fill_value"] = ops.map("g if n == 0 else 0", grad.dtype.wide, **values)
    return found
