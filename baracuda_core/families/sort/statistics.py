"""kthvalue, the medians and mode: one element of each line, chosen by order."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import OutOfRangeError
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.reduce.axes import reduced_shape
from baracuda_core.families.sort.order import length_along
from baracuda_core.families.sort.ranks import (
    as_matrix,
    last_ranks,
    pick,
    sorted_rows,
    take_own_ranks,
    take_ranks,
)
from baracuda_core.families.sort.search import search_rows
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import MAX
from baracuda_core.schedules.formulas import elementwise, reduce


def infer(input: Spec, dim: int | None, keepdim: bool) -> tuple[Spec, Spec | None]:
    if dim is not None and length_along(input, dim) == 0:
        raise OutOfRangeError(f"'input' has shape {input.shape}; axis {dim} must not be empty")
    shape = reduced_shape(input, dim, keepdim)
    return Spec(shape, input.dtype), None if dim is None else Spec(shape, dtypes.int64)


def infer_kth(input: Spec, k: int, dim: int, keepdim: bool) -> tuple[Spec, Spec | None]:
    results = infer(input, dim, keepdim)
    checks.within(1, length_along(input, dim), k=k)
    return results


def _columns(*results: Ref | None) -> list[Any]:
    return [ref and ref.view((ref.size, 1)) for ref in results]


def plan_kth(p: Builder, input: Ref, k: int, dim: int, values: Ref, indices: Ref) -> None:
    values, indices = _columns(values, indices)
    take_ranks(p, as_matrix(input, dim), 1, values, indices, k - 1)


def plan_median(
    p: Builder, input: Ref, dim: int | None, values: Ref, indices: Ref | None, *, skips_nan: bool
) -> None:
    if not input.size:
        lowest = -(1 << 8 * input.dtype.itemsize - 1) * (input.dtype.kind == "int")
        elementwise(p, "x", values, x=float("nan") if input.dtype.inexact else lowest)
        return
    matrix = input.reshape(1, input.size) if dim is None else as_matrix(input, dim)
    matrix = matrix if matrix.strides[1] == 1 else p.dense(matrix)
    values, indices = _columns(values, indices)
    if skips_nan and input.dtype.inexact:
        ranks = last_ranks(p, matrix)
        elementwise(p, "last >> 1", ranks, last=ranks)
        take_own_ranks(p, matrix, ranks, values, indices)
        return
    take_ranks(p, matrix, 1, values, indices, (matrix.shape[1] - 1) // 2)
    if input.dtype.inexact:  # a line's first NaN, which is its maximum, takes the median's place
        peaks, places = p.empty_like(values), p.empty(values.shape, dtypes.int64)
        reduce(p, MAX, "x", [1], [peaks, places], x=matrix)
        elementwise(
            p,
            "peak if isnan(peak) else x, place if isnan(peak) else i",
            [values, indices],
            x=values,
            peak=peaks,
            i=Exact(indices or places),
            place=Exact(places),
        )


def plan_mode(p: Builder, input: Ref, dim: int, values: Ref, indices: Ref) -> None:
    """In a sorted line, the first element that is furthest from the start of its run."""
    ordered, origins = sorted_rows(p, as_matrix(input, dim))
    starts, best = p.empty_like(origins), p.empty((values.size, 1), dtypes.int64)
    search_rows(p, ordered, ordered, starts)
    reduce(p, MAX, "at - start", [1], [None, best], at=Position(starts.shape, 1), start=starts)
    pick(p, ordered, origins, best, _columns(values, indices))
