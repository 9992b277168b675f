"""The padding and the dilation of an operand, as JAX's windowed ops state them."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import is_symbolic
from baracuda_core.families import checks

Pairs = list[tuple[int, int]]  # for each axis, the positions before it and after it


def steps(rank: int, **given: Shape | None) -> list[Shape]:
    """Each argument's strides or dilations, which are 1 by default."""
    for name, value in given.items():
        if value is not None and (len(value) != rank or any(n < 1 for n in value)):
            raise checks.bad_value(name, value, f"have {rank} entries, each at least 1")
    return [(1,) * rank if value is None else value for value in given.values()]


def dilated(sizes: Shape, dilation: Shape) -> Shape:
    return tuple(n if n == 0 else (n - 1) * step + 1 for n, step in zip(sizes, dilation))


def _is_pair(pair: Any) -> bool:
    fits = isinstance(pair, tuple) and len(pair) == 2
    return fits and all(isinstance(n, Integral) or is_symbolic(n) for n in pair)


def pairs_of(padding: Any, sizes: Shape, spans: Shape, strides: Shape) -> Pairs:
    if isinstance(padding, tuple) and len(padding) == len(sizes) and all(map(_is_pair, padding)):
        return [*padding]
    name = padding.upper() if isinstance(padding, str) else None
    if name not in ("VALID", "SAME", "SAME_LOWER"):
        rule = f"be 'VALID', 'SAME', 'SAME_LOWER' or {len(sizes)} pairs of ints"
        raise checks.bad_value("padding", padding, rule)
    pairs = []
    for n, span, stride in zip(sizes, spans, strides):
        total = 0 if name == "VALID" else max((ceil_div(n, stride) - 1) * stride + span - n, 0)
        low = total // 2 if name == "SAME" else total - total // 2
        pairs.append((low, total - low))
    return pairs


def window_counts(sizes: Shape, pairs: Pairs, spans: Shape, strides: Shape) -> Shape:
    padded = (n + low + high for n, (low, high) in zip(sizes, pairs))
    return tuple(max((n - k) // step + 1, 0) for n, k, step in zip(padded, spans, strides))


def padded(ops: Ops, x: Value, pairs: Sequence[tuple[int, int]], fill: float) -> Any:
    """`pairs` are those of the last axes."""
    counts = [n for pair in reversed(pairs) for n in pair]
    return ops.pad(x, counts, value=fill) if any(n != 0 for n in counts) else x


def spread(ops: Ops, x: Value, dilation: Shape, pairs: Pairs, fill: float) -> tuple[Value, Pairs]:
    """`x`, dilated along its last axes and cut where the padding is negative, and the padding that
    is still to add."""
    first = x.ndim - len(pairs)
    outer, sizes = x.shape[:first], x.shape[first:]
    totals = [n + low + high for n, (low, high) in zip(dilated(sizes, dilation), pairs)]
    if any(step != 1 for step in dilation):
        apart = x.reshape(*outer, *(m for n in sizes for m in (n, 1)))
        gaps = [pair for step in dilation for pair in ((0, 0), (0, step - 1))]
        x = padded(ops, apart, gaps, fill)
        x = x.reshape(*outer, *(n * step for n, step in zip(sizes, dilation)))
    left = []
    for axis, ((low, _), total) in enumerate(zip(pairs, totals), first):
        before, start = min(max(low, 0), total), min(max(-low, 0), x.shape[axis])
        kept = min(x.shape[axis] - start, total - before)
        x = x if kept == x.shape[axis] else x.narrow(axis, start, kept)
        left.append((before, total - before - kept))
    return x, left
