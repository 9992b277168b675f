"""pad, and the sum that is its gradient."""

from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.shape import remap, words
from baracuda_core.families.shape.pieces import join
from baracuda_core.ir.functions import Array


def _by_axis(pad: Shape, rank: int) -> list[tuple[int, int]]:
    """The counts before and after each axis."""
    pairs = list(zip(pad[::2], pad[1::2]))
    return [(0, 0)] * (rank - len(pairs)) + pairs[::-1]


def pad_axis(ops: Ops, tensor: Value, dim: int, before: int, after: int) -> Value:
    """With zeros."""
    counts = (0, 0) * (tensor.ndim - 1 - dim % tensor.ndim) + (before, after)
    padded: Value = tensor if before == 0 and after == 0 else ops.pad(tensor, counts)
    return padded


def _kept(size: int, before: int, after: int) -> int:
    return size + min(before, 0) + min(after, 0)


def infer(input: Spec, pad: Shape, mode: str, value: float | None) -> Spec:
    checks.one_of(remap.MODES, mode=mode)
    require(mode == "constant" or not value, "'value' is for mode 'constant' alone")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ArgumentValueError(f"'pad' is {pad}; it takes pairs, for at most {input.ndim} axes")
    shape = []
    for size, (before, after) in zip(input.shape, _by_axis(pad, input.ndim)):
        shape.append(size + before + after)
        added, kept = max(before, after), _kept(size, before, after)
        if shape[-1] < 0 or (kept < 0 and mode in ("constant", "circular")):
            raise ArgumentValueError(f"'pad' is {pad}, which removes too much of {input.shape}")
        if mode != "constant" and added > 0:
            require(size > 0, f"'input' has an empty axis, which mode {mode!r} cannot pad")
            limit = {"reflect": size - 1, "circular": kept}.get(mode, added)
            if added > limit:
                raise ArgumentValueError(
                    f"'pad' adds {added} to an axis of size {size}; mode {mode!r} allows {limit}"
                )
    return input.like(shape=tuple(shape))


def plan(p: Builder, input: Ref, pad: Shape, mode: str, value: float | None, output: Ref) -> None:
    pairs = _by_axis(pad, input.ndim)
    fill = 0 if value is None else value
    padded = [d for d, pair in enumerate(pairs) if any(pair)]
    if p.fusing and mode == "constant" and len(padded) == 1 and input.size:
        (before, after), length = pairs[padded[0]], input.shape[padded[0]]
        if min(before, after) >= 0 and before % length == after % length == 0:
            return join(p, output, padded[0], {before // length: input}, fill)
    if mode == "circular":  # it wraps around what is kept
        for d, (before, after) in enumerate(pairs):
            input = input.narrow(d, max(-before, 0), _kept(input.shape[d], before, after))
            pairs[d] = max(before, 0), after
    shifts = [before for before, _ in pairs]
    remap.remap(p, output, input, shifts, mode, fill)


def gradient(ops: Ops, grad: Value, pad: Shape, mode: str) -> Any:
    if mode not in ("constant", "circular"):
        return ops.pad_backward(grad, pad, mode)
    if mode == "circular":
        grad = ops.pad_backward(grad, [max(n, 0) for n in pad], mode)
    else:
        for d, (before, after) in enumerate(_by_axis(pad, grad.ndim)):
            if before > 0 or after > 0:
                grad = grad.narrow(d, max(before, 0), _kept(grad.shape[d], -before, -after))
    return ops.pad(grad, [max(-n, 0) for n in pad]) if any(n < 0 for n in pad) else grad


def infer_backward(grad: Spec, pad: Shape) -> Spec:
    pairs = _by_axis(pad, grad.ndim)
    return grad.like(shape=tuple(n - a - b for n, (a, b) in zip(grad.shape, pairs)))


def backward_on_host(grad: Array, pad: Shape, mode: str) -> Array:
    for d, (before, after) in enumerate(_by_axis(pad, grad.ndim)):
        if before or after:
            length, lines = grad.shape[d], np.moveaxis(grad, d, 0)
            sums = np.zeros((length - before - after, *lines.shape[1:]), grad.dtype)
            np.add.at(sums, remap.sources(length, len(sums), before, mode), lines)
            grad = np.moveaxis(sums, 0, d)
    return grad


def plan_backward(p: Builder, grad: Ref, pad: Shape, mode: str, output: Ref) -> None:
    pairs = _by_axis(pad, grad.ndim)
    order = layout.fastest_first(output.strides, range(output.ndim))
    axes = [remap.Axis(grad.shape[d], output.shape[d], pairs[d][0], grad.strides[d]) for d in order]
    axes = remap.merged(axes, mode)
    index, sizes = remap.index_type(axes), [axis.size for axis in axes]
    dtype, unroll = grad.dtype, words.unroll(grad.dtype.itemsize)
    name = (
        f"fold<k{mode.title()}, {dtype.ctype}, {dtype.wide.ctype}, {unroll}, "
        f"Shape<{index}, {len(axes)}>>"
    )
    p.launch(
        Kernel(remap.SOURCE, name),
        ceil_div(prod(sizes), words.THREADS * unroll),
        words.THREADS,
        output,
        grad,
        layout.shape_argument(index, sizes),
        remap.axes_argument(index, axes),
    )


def backward_gradient(ops: Ops, grad: Value, pad: Shape, mode: str) -> Any:
    return ops.pad(grad, pad, mode)
