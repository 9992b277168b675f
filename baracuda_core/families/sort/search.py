"""searchsorted."""

from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

_THREADS = 512
_SEARCHES = 4
_TREE_BYTES, _LEAST_TREE_ROUNDS = 32 << 10, 4  # a block's rounds pay for building its tree


def search_rows(p: Builder, sorted: Ref, values: Ref, output: Ref, right: bool = False) -> None:
    """For matrices of one dtype and as many rows. `output` is dense. NaN lies past everything."""
    rows, n = sorted.shape

    def on_host(lines: Array, wanted: Array, found: Array) -> None:
        lines, wanted = (cast(array, sorted.dtype.wide) for array in (lines, wanted))
        for line, x, places in zip(lines, wanted, found):
            places[:] = np.where(x != x, n, np.searchsorted(line, x, "right" if right else "left"))

    if p.on_host:
        p.host(on_host, sorted, values, output)
        return
    index = layout.index_type(values.shape)
    blocks, resident, levels = ceil_div(values.size, _THREADS * _SEARCHES), 2 * p.gpu.processors, 0
    if rows == 1 and blocks >= _LEAST_TREE_ROUNDS * resident and 0 < n < 2**31:
        nodes = min(_TREE_BYTES // max(sorted.dtype.itemsize, 4), n)
        blocks, levels = resident, nodes.bit_length() - 1
    types = f"{sorted.dtype.ctype}, {output.dtype.ctype}, {int(right)}"
    p.launch(
        Kernel("sort/search.cu", f"search_rows<{types}, {index}, {levels}>"),
        blocks,
        _THREADS,
        layout.shape_argument(index, (values.shape[1], rows)),
        *(p.dense(sorted), n, p.dense(values), output),
    )


def as_tensor(p: Builder, operand: Any, dtype: DType) -> Ref:
    if isinstance(operand, Ref):
        return operand.to(dtype)
    tensor = p.empty((), dtype)
    elementwise(p, "x", tensor, x=operand)
    return tensor


def infer(
    sorted_sequence: Spec,
    input: Any,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Spec | None,
) -> Spec:
    shape = sorted_sequence.shape
    checks.one_of((None, "left", "right"), side=side)
    require(not (right and side == "left"), "'side' is 'left' but 'right' is True")
    checks.min_rank(1, sorted_sequence=sorted_sequence)
    if len(shape) > 1:
        checks.shape((*shape[:-1], "values"), input=input)
    require(
        not out_int32 or shape[-1] < 2**31, "'out_int32' cannot hold so long a sequence's places"
    )
    checks.shape(shape, sorter=sorter)
    checks.indices(sorter=sorter)
    checks.real(input=input)
    return Spec(input.shape, dtypes.int32 if out_int32 else dtypes.int64)


def plan(
    p: Builder,
    sorted_sequence: Ref,
    input: Any,
    right: bool,
    side: str | None,
    sorter: Ref | None,
    output: Ref,
) -> None:
    dtype, sequence = dtypes.result_type((sorted_sequence, input)), sorted_sequence
    if sorter:
        sequence = p.empty(sorter.shape, sequence.dtype)
        table = Table(sorted_sequence, -1, p.bad_index("sorter"))
        elementwise(p, "x[i]", sequence, x=table, i=Exact(sorter))
    rows = prod(sequence.shape[:-1])
    shape = rows, output.size // rows
    lines = sequence.to(dtype).reshape(rows, sequence.shape[-1])
    values = as_tensor(p, input, dtype).reshape(*shape)
    search_rows(p, lines, values, output.view(shape), right or side == "right")
