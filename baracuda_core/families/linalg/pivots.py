"""The row swaps that the pivots of a factorisation stand for."""

from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import broadcast_shapes, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import column_major, sides, stacked
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

_THREADS = 128


def infer_swapped(input: Spec, pivots: Spec) -> Spec:
    batch, m, n = sides(input, "input")
    fits = pivots.ndim and pivots.dtype is dtypes.int32 and pivots.shape[-1] <= m
    require(fits, "'pivots' must be int32, with at most one for each row")
    return column_major(
        (*broadcast_shapes(input=batch, pivots=pivots.shape[:-1]), m, n), input.dtype
    )


def _row_order(pivots: Array, undo: bool, order: Array, fault: Fault | None) -> None:
    """The twin of pivots.cu."""
    (count, rows), steps = order.shape, range(pivots.shape[1])
    if fault:
        checks.host_indices(pivots, rows + 1, fault, 1)
    order[:], every = np.arange(rows), np.arange(count)
    for k in reversed(steps) if undo else steps:
        other = np.where((pivots[:, k] > 0) & (pivots[:, k] <= rows), pivots[:, k] - 1, k)
        order[every, k], order[every, other] = order[every, other], order[every, k]


def plan_swapped(
    p: Builder, input: Ref, pivots: Ref, undo: bool, checked: bool, output: Ref
) -> None:
    rows, swaps = input.shape[-2], stacked(p.dense(pivots), 1)
    order = p.empty((*pivots.shape[:-1], rows), dtypes.int32)
    fault = p.fault("the pivot {} names no row; pivots count from 1", ArgumentValueError)
    if p.on_host:
        p.host(_row_order, swaps, undo, stacked(order, 1), fault if checked else None)
    else:
        kernel, blocks = Kernel("linalg/pivots.cu", "row_order"), ceil_div(order.size, _THREADS)
        p.launch(
            kernel,
            blocks,
            _THREADS,
            swaps,
            *swaps.shape,
            rows,
            undo,
            checked,
            p.raising(fault),
            order,
        )
    source = Table(input.broadcast_to(output.shape), -2, p.bad_index("pivots"))
    elementwise(p, "nan if row < 0 else x[row]", output, x=source, row=Exact(order.unsqueeze(-1)))


def swapped_gradient(ops: Ops, grad: Value, pivots: Value, undo: bool) -> Any:
    return ops.swap_rows(grad, pivots, not undo)
