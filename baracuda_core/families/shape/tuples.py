"""cartesian_prod and combinations: tuples of elements, a row each, in lexicographic order."""

from math import comb
from typing import Any

from baracuda_core.base.dtypes import int64
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def cartesian_prod(ops: Ops, tensors: list[Value]) -> Any:
    for tensor in tensors:
        checks.rank(1, tensors=tensor)
    if len(tensors) == 1:
        return tensors[0]
    grids = ops.meshgrid(tensors)
    return ops.stack(grids, -1).reshape(grids[0].size, len(tensors))


def combinations(ops: Ops, input: Value, r: int, with_replacement: bool) -> Any:
    """A row's distance from the last is the sum of C(d + s - 1, s) over s = r, ..., 1, where each d
    is the greatest that fits. Its entry for s is then d short of the greatest that it could be."""
    checks.rank(1, input=input)
    checks.at_least(0, r=r)
    if r == 0:
        return input.narrow(0, 0, 0)
    n, r = int(input.size), int(r)
    choices = n if with_replacement else n - r + 1
    if choices <= 0:
        return input.narrow(0, 0, 0).reshape(0, r)
    rest = ops.arange(comb(choices + r - 1, r) - 1, -1, -1, device=input.device)
    binomials = [ops.arange(choices, device=input.device)]
    while len(binomials) < r:
        binomials.append(ops.cumsum(binomials[-1], 0))
    columns = []
    for s in range(r, 0, -1):
        d = rest
        if s > 1:
            d = ops.searchsorted(binomials[s - 1], rest, right=True) - 1
            rest = rest - ops.index_select(binomials[s - 1], 0, d)
        columns.append(ops.map("last - d", int64, d=d, last=n - (1 if with_replacement else s)))
    indices = ops.stack(columns, -1)
    return ops.index_select(input, 0, indices.reshape(indices.size)).reshape(*indices.shape)
