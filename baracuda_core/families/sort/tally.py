"""Plans the counting of samples into bins, and bincount, which is no more than that."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame, Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array, cast

_SOURCE = "sort/tally.cu"
_THREADS = 1024
_TILE = 4 * _THREADS
_SHARED_BYTES = 96 << 10  # fits every GPU that is served, and twice on the large ones


class Binner(NamedTuple):
    """A struct of tally.cu, and its twin."""

    ctype: str
    argument: Callable[[], Packed]
    on_host: Callable[[Frame], Array]


def tally(p: Builder, sku: Sku, binner: Binner, count: int, bins: int, weights: Ref | None) -> Ref:
    """Each bin's number of samples, in int64, or the sum of their weights, in float64."""
    totals = p.zeros((bins,), dtypes.float64 if weights else dtypes.int64)
    weights = weights and p.dense(weights).view((count,))

    def on_host(frame: Frame) -> None:
        found = binner.on_host(frame)
        amounts = cast(frame.value(weights), dtypes.float64) if weights else None
        frame.value(totals)[:] = np.bincount(found + 1, amounts, bins + 1)[1:]

    if p.on_host:
        p.callback(on_host)
    elif weights and sku.entry.deterministic:
        listed = p.empty((count,), dtypes.int64)
        kernel = Kernel(_SOURCE, f"list_bins<{binner.ctype}>")
        p.launch(kernel, ceil_div(count, 256), 256, binner.argument(), count, listed)
        p.ops.put_rows(totals, listed, weights.to(dtypes.float64), True, reported=True, out=totals)
    else:
        blocks = min(ceil_div(count, _TILE), max(2 * p.gpu.processors, count >> 31))
        size = bins * (8 if weights else 4)
        shared = size <= _SHARED_BYTES and bins * blocks <= count
        p.launch(
            Kernel(
                _SOURCE, f"tally<{binner.ctype}, {weights.dtype.ctype if weights else 'Nothing'}>"
            ),
            blocks,
            _THREADS,
            *(binner.argument(), weights, count, i32(bins * shared), totals),
            shared_bytes=size * shared,
        )
    return totals


def count_bins(ops: Ops, input: Value, minlength: int) -> Any:
    if not input.size:
        return max(minlength, 0)
    top = ops.max(input).to(dtypes.int64)
    return ops.map("maximum(top + 1, least)", dtypes.int64, top=top, least=max(minlength, 1))


def infer(input: Spec, weights: Spec | None, minlength: int, size: int) -> Spec:
    checks.rank(1, input=input)
    checks.at_least(0, minlength=minlength)
    checks.dynamic_size(size=size)
    if not weights:
        return Spec((size,), dtypes.int64)
    checks.shape(input.shape, weights=weights)
    checks.real(weights=weights)
    return Spec((size,), dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64)


def plan(p: Builder, sku: Sku, input: Ref, weights: Ref | None, size: int, output: Ref) -> None:
    fault = p.fault("'input' holds {}; it cannot be negative", ArgumentValueError)
    samples = p.dense(input)

    def on_host(frame: Frame) -> Array:
        values = frame.value(samples).astype(np.int64)
        if (least := values.min(initial=0)) < 0:
            raise fault.exception(least)
        return np.where(values < size, values, -1)

    binner = Binner(
        f"Given<{input.dtype.ctype}>", lambda: struct(samples, size, p.raising(fault)), on_host
    )
    p.copy(output, tally(p, sku, binner, input.size, size, weights))


def gradient(ops: Ops, grad: Value, input: Value) -> dict[str, Value]:
    return {"weights": ops.take_rows(grad, input.to(dtypes.int64))}
