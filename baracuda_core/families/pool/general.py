"""reduce_window: by the pooling kernels where they serve, and else an axis at a time."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.conv import margins
from baracuda_core.families.indexing import combining
from baracuda_core.families.pool.windows import sliding_count

_MAX_RANK = 3  # of a pooling
# Each computation's reduction, and its op on two values.
_OPS = {
    "add": ("sum", "add"),
    "mul": ("prod", "mul"),
    "max": ("amax", "maximum"),
    "min": ("amin", "minimum"),
}


class _Windows(NamedTuple):
    """Along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def is_trivial(self) -> bool:
        return self.taps == self.stride == 1 and self.low == 0 and self.high == 0

    def number(self, size: int) -> int:
        return (size + self.low + self.high - self.span) // self.stride + 1


def _identity(computation: str, dtype: dtypes.DType) -> float:
    return combining.BY_NAME[_OPS[computation][0]].identity(dtype)


def _padded(ops: Ops, x: Value, windows: Sequence[_Windows], computation: str) -> Any:
    pairs = [(w.low, w.high) for w in windows]
    return margins.padded(ops, x, pairs, _identity(computation, x.dtype))


def _ceil_mode(sizes: Shape, windows: Sequence[_Windows]) -> bool | None:
    """That with which a pooling's own padding gives these windows, if there is one."""
    for mode in False, True:
        if all(
            2 * w.low <= w.taps and sliding_count(n, w.span, w.stride, w.low, mode) >= w.number(n)
            for n, w in zip(sizes, windows)
        ):
            return mode
    return None


def _pooled(ops: Ops, x: Value, first: int, windows: list[_Windows], computation: str) -> Any:
    """Along the axes from `first` on. Those before them are the batch, and those after channels."""
    end = first + len(windows)
    before, sizes, after = x.shape[:first], x.shape[first:end], x.shape[end:]
    counts = [w.number(n) for n, w in zip(sizes, windows)]
    x = x.reshape(prod(before), *sizes, prod(after)).movedim(-1, 1)
    if len(windows) == 1:  # avg_pool1d takes no divisor
        x, windows = x.unsqueeze(2), [_Windows(), *windows]
    taps, strides, dilation, padding, _ = zip(*windows)
    if (mode := _ceil_mode(x.shape[2:], windows)) is None or x.size == 0:
        x, padding, mode = _padded(ops, x, windows, computation), (0,), False
    if computation == "add":
        y = getattr(ops, f"avg_pool{len(taps)}d")(x, taps, strides, padding, mode, True, 1)
    else:
        y = getattr(ops, f"max_pool{len(taps)}d")(x, taps, strides, padding, dilation, mode)
    for axis, count in enumerate(counts, -len(counts)):
        y = y if y.shape[axis] == count else y.narrow(axis, 0, count)
    return y.movedim(1, -1).reshape(*before, *counts, *after)


def _unfolded(ops: Ops, x: Value, axis: int, windows: _Windows, computation: str) -> Any:
    x = _padded(ops, x, [windows, *[_Windows()] * (x.ndim - 1 - axis)], computation)
    taps = ops.unfold_copy(x, axis, windows.span, windows.stride)
    if windows.dilation != 1:
        taps = ops.unfold_copy(taps, -1, 1, windows.dilation).squeeze(-1)
    return getattr(ops, _OPS[computation][0])(taps, -1).to(x.dtype)


def _reduced(ops: Ops, x: Value, windows: list[_Windows], computation: str) -> Value:
    """The last axes go first, so that of equal maxima the first in row-major order is taken."""
    floats = x.dtype.kind == "float"
    if floats and computation == "min":
        return -_reduced(ops, -x, windows, "max")
    dilated = any(w.dilation != 1 for w in windows)
    pools = floats and (computation == "max" or (computation == "add" and not dilated))
    axes, dtype = [d for d, w in enumerate(windows) if not w.is_trivial], x.dtype
    reach = _MAX_RANK if pools else 1
    if axes and (not pools or axes[-1] - axes[0] >= reach):
        x = x.to(dtype.wide)  # so that the result and the gradient are rounded once
    while axes:
        first, last = next(d for d in axes if axes[-1] - d < reach), axes[-1]
        if pools:
            x = _pooled(ops, x, first, windows[first : last + 1], computation)
        else:
            x = _unfolded(ops, x, last, windows[last], computation)
        axes = [d for d in axes if d < first]
    return x.to(dtype)


def _initial(ops: Ops, operand: Value, init_value: Any) -> Any:
    if isinstance(init_value, Value):
        checks.rank(0, init_value=init_value)
        checks.dtype(operand.dtype, init_value=init_value)
        return init_value
    if isinstance(init_value, float) and not operand.dtype.inexact:
        raise ArgumentTypeError(f"'init_value' is a float, but 'operand' is {operand.dtype}")
    return ops.full((), init_value, dtype=operand.dtype, device=operand.device)


def reduce_window(
    ops: Ops,
    operand: Value,
    init_value: Any,
    computation: str,
    window_dimensions: Shape,
    window_strides: Shape | None,
    padding: Any,
    base_dilation: Shape | None,
    window_dilation: Shape | None,
) -> Any:
    checks.one_of(_OPS, computation=computation)
    taps, strides, holes, dilation = margins.steps(
        operand.ndim,
        window_dimensions=window_dimensions,
        window_strides=window_strides,
        base_dilation=base_dilation,
        window_dilation=window_dilation,
    )
    spans, identity = margins.dilated(taps, dilation), _identity(computation, operand.dtype)
    pairs = margins.pairs_of(padding, operand.shape, spans, strides)
    shape = margins.window_counts(margins.dilated(operand.shape, holes), pairs, spans, strides)
    if prod(shape) == 0:
        return ops.full(shape, 0, dtype=operand.dtype, device=operand.device)
    x, pairs = margins.spread(ops, operand, holes, pairs, identity)
    windows = [_Windows(k, s, d, *pair) for k, s, d, pair in zip(taps, strides, dilation, pairs)]
    y = _reduced(ops, x, windows, computation)
    if not isinstance(init_value, Value) and init_value == identity:
        return y
    return getattr(ops, _OPS[computation][1])(y, _initial(ops, operand, init_value))
