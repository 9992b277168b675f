"""The elements of some ranks along an axis: what every op that orders is made of."""

from math import prod

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.families.sort.items import Ranking
from baracuda_core.families.sort.selection import plan_first, plan_rank
from baracuda_core.families.sort.sorting import LONGEST_NETWORK, plan_sort
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def as_matrix(ref: Ref, dim: int) -> Ref:
    """A row for each line along `dim`."""
    moved = ref.movedim(dim, -1)
    return moved.reshape(prod(moved.shape[:-1]), prod(moved.shape[-1:]))


def take_ranks(
    p: Builder,
    input: Ref,
    dim: int,
    values: Ref | None,
    indices: Ref | None,
    first: int = 0,
    descending: bool = False,
) -> None:
    """Fills the results, of `input`'s rank, from rank `first` of a stable sort on."""
    matrix = as_matrix(input, dim)
    targets = [ref and ref.movedim(dim, -1) for ref in (values, indices)]
    count = next(prod(ref.shape[-1:]) for ref in targets if ref)
    if not matrix.shape[0] * count:
        return
    dense = [
        ref and (ref if ref.is_contiguous else p.empty(ref.shape, ref.dtype)) for ref in targets
    ]
    rows = [ref and ref.view((matrix.shape[0], count)) for ref in dense]
    if not p.on_host and matrix.strides[1] != 1:
        matrix = p.dense(matrix)
    job = Ranking(matrix, descending, rows[0], rows[1], first, count)
    if p.on_host:
        _plan_host(p, job)
    elif job.length <= LONGEST_NETWORK or (first and count > 1):
        plan_sort(p, job)
    elif first:
        plan_rank(p, job)
    else:
        plan_first(p, job)
    for target, made in zip(targets, dense):
        if target and made and made is not target:
            p.copy(target, made)


def sorted_rows(p: Builder, matrix: Ref) -> tuple[Ref, Ref]:
    """The values and their indices, in workspace."""
    values, indices = (p.empty(matrix.shape, dtype) for dtype in (matrix.dtype, dtypes.int64))
    take_ranks(p, matrix, 1, values, indices)
    return values, indices


def last_ranks(p: Builder, matrix: Ref) -> Ref:
    """A column of the rank of each row's greatest number, which NaN follows; 0 if it has none."""
    ranks = p.empty((matrix.shape[0], 1), dtypes.int64)
    reduce(p, SUM, "not isnan(x)", [1], ranks, "maximum(total - 1, 0)", x=Exact(matrix))
    return ranks


def take_own_ranks(p: Builder, matrix: Ref, ranks: Ref, values: Ref, indices: Ref | None) -> None:
    """One of each row of a stable sort. Rows are dense, and all else is a dense column."""
    if not p.on_host and matrix.shape[1] > LONGEST_NETWORK:
        plan_rank(p, Ranking(matrix, False, values, indices, 0, 1), ranks)
    else:
        pick(p, *sorted_rows(p, matrix), ranks, [values, indices])


def pick(p: Builder, ordered: Ref, origins: Ref, ranks: Ref, outputs: list[Ref | None]) -> None:
    """From what `sorted_rows` gives."""
    x, origin = (Table(ref, 1, p.bad_index("input")) for ref in (ordered, origins))
    elementwise(p, "x[i], origin[i]", outputs, x=x, origin=origin, i=Exact(ranks))


def _plan_host(p: Builder, job: Ranking) -> None:
    def run(input: Array, values: Array | None, indices: Array | None) -> None:
        keys = cast(input, job.input.dtype.wide)
        if job.descending:  # reversing twice keeps equal elements in their order
            order = job.length - 1 - np.argsort(keys[:, ::-1], kind="stable")[:, ::-1]
        else:
            order = np.argsort(keys, kind="stable")
        order = order[:, job.first : job.first + job.count]
        if values is not None:
            values[...] = np.take_along_axis(input, order, 1)
        if indices is not None:
            indices[...] = order

    p.host(run, job.input, job.values, job.indices)
