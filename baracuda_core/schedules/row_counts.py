"""A row program's launch, reused for another row count, as text brings one at every step."""

import re
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i64
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Launch
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Number

_MOST_LAUNCHES = 1024
_MOST_ELEMENTS = 2**30  # for 32-bit indices
_FLAT_ROWS = r"row_program<\w+, Row<(\d+),[^>]*>, 0, Shape<i32, \d+>, Shape<i32, 1>"
_launches: dict[Hashable, tuple[Launch, int]] = {}  # and the rows that a block takes


def _without_rows(value: Any, rows: tuple[int, ...], rank: int) -> Hashable:
    if type(value) is Number:
        return value.dtype, value.index, repr(value.value)
    if type(value) is not Ref:
        return repr(value)
    if value.ndim < rank:
        return value.slot, value.offset, value.dtype, value.align, value.shape, value.strides
    if value.shape[: len(rows)] != rows or not value.is_contiguous:
        raise LookupError
    return value.slot, value.offset, value.dtype, value.align, value.shape[len(rows) :]


def for_any_count(
    p: Builder, like: Ref, trailing: int, values: Sequence[Any], plan: Callable[[], None]
) -> None:
    """Calls `plan`, unless it was called for the same `values` with other leading axes than `like`
    has. The rows run along its `trailing` axes."""
    rows = like.shape[: like.ndim - trailing]
    count = prod(rows)
    if p.on_host or p.fusing or count < 2 or not 0 < like.size < _MOST_ELEMENTS:
        return plan()
    try:
        described = [_without_rows(value, rows, like.ndim) for value in values]
    except LookupError:
        return plan()
    key = p.gpu, p.prefer.batch_invariant, 2 * count >= p.gpu.processors, *described
    if found := _launches.get(key):
        launch, per_block = found
        columns, _, _, *operands = launch.arguments
        grid = ceil_div(count, per_block) * launch.cluster, 1, 1
        arguments = [columns, layout.shape_argument("i32", [count]), i64(count), *operands]
        overlaps = count <= p.gpu.processors and p.gpu.capability >= 90
        return p.steps.append(launch._replace(grid=grid, arguments=arguments, overlaps=overlaps))
    before = len(p.steps)
    plan()
    match p.steps[before:]:
        case [Launch() as launch] if threads := re.match(_FLAT_ROWS, launch.kernel.name):
            if len(_launches) >= _MOST_LAUNCHES:
                _launches.clear()
            _launches[key] = launch, launch.block[0] // int(threads[1])
