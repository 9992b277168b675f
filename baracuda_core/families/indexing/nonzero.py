"""nonzero: count, allocate, fill."""

from typing import Any

import numpy as np

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.errors import require
from baracuda_core.families import layout
from baracuda_core.families.map import elementwise
from baracuda_core.formula.functions import Array
from baracuda_core.geometry import ceil_div
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

_THREADS = 256
_BLOCKS_PER_SM = 8


def count(ops: Ops, input: Value) -> Any:
    return ops.count_nonzero(input)


def infer(input: Spec, as_tuple: bool, size: int) -> Spec | list[Spec]:
    require(type(size) is not int or size >= 0, "'size' cannot be negative")
    if as_tuple:
        return [Spec((size,), dtypes.int64) for _ in range(input.ndim or 1)]
    return Spec((size, input.ndim), dtypes.int64)


def on_host(input: Array, as_tuple: bool, size: int, fill_value: int) -> Any:
    found = np.argwhere(np.atleast_1d(input))[:size]
    rows = np.pad(found, ((0, size - len(found)), (0, 0)), constant_values=fill_value)
    return list(rows.T) if as_tuple else rows


def plan(p: Builder, input: Ref, size: int, fill_value: int, output: Ref | list[Ref]) -> None:
    shape = input.shape or (1,)
    rows = output if isinstance(output, Ref) else p.empty((size, len(shape)), dtypes.int64)
    elementwise(p, "value", rows, value=fill_value)
    if input.size:
        chunk = ceil_div(input.size, p.gpu.processors * _BLOCKS_PER_SM * _THREADS) * _THREADS
        flags = p.zeros((ceil_div(input.size, chunk), chunk), dtypes.bool_)
        p.copy(flags.view(input.shape), input)
        p.launch(
            Kernel("indexing/nonzero.cu", f"nonzero<{len(shape)}>"),
            flags.shape[0],
            _THREADS,
            layout.shape_argument("i64", shape[::-1]),
            *(flags, chunk, p.ops.sum(flags, 1), rows, size),
        )
    if isinstance(output, list):
        for d, column in enumerate(output):
            p.copy(column, rows.select(1, d))
