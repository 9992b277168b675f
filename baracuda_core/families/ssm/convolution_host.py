"""causal_conv1d and its gradients in NumPy."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.families.ssm.sequences import runs_on_host
from baracuda_core.ir.functions import Array


class Problem(NamedTuple):
    """As Refs or as arrays."""

    x: Any
    weight: Any
    bias: Any
    initial_state: Any
    silu: bool


def _runs(s: Problem, offsets: Array | None) -> Iterator[tuple[slice, slice, Array, Array]]:
    """The rows of the states, the steps, the history and x end to end, and the sums."""
    wide, lead = np.promote_types(s.x.dtype, np.float32), s.weight.shape[1] - 1
    for rows, steps in runs_on_host(offsets):
        x = s.x[..., steps].astype(wide)
        padded, sums = np.pad(x, ((0, 0), (0, 0), (lead, 0))), np.zeros_like(x)
        if s.initial_state is not None:
            padded[..., :lead] = s.initial_state[rows]
        if s.bias is not None:
            sums += s.bias.astype(wide)[:, None]
        for k in range(lead + 1):
            sums += s.weight[:, k, None].astype(wide) * padded[..., k : k + x.shape[2]]
        yield rows, steps, padded, sums


def forward(given: Sequence[Any], offsets: Array | None, output: Array, last: Array | None) -> None:
    s = Problem(*given)
    for rows, steps, padded, sums in _runs(s, offsets):
        np.copyto(output[..., steps], sums / (1 + np.exp(-sums)) if s.silu else sums, "unsafe")
        if last is not None:
            np.copyto(last[rows], padded[..., sums.shape[2] :], "unsafe")


def backward(
    given: Sequence[Any],
    offsets: Array | None,
    grad: Array,
    grad_state: Array | None,
    outputs: Sequence[Any],
) -> None:
    s, (d_x, d_weight, d_bias, d_initial) = Problem(*given), outputs
    d_weight[...] = d_bias[...] = 0
    for rows, steps, padded, sums in _runs(s, offsets):
        g, length, lead = grad[..., steps].astype(sums.dtype), sums.shape[2], d_weight.shape[1] - 1
        if s.silu:
            opened = 1 / (1 + np.exp(-sums))
            g *= opened * (1 + sums * (1 - opened))
        d_bias += g.sum((0, 2), np.float64)
        d_padded = np.zeros_like(padded)
        if grad_state is not None:
            d_padded[..., length:] = grad_state[rows]
        for k in range(lead + 1):
            d_weight[:, k] += (g * padded[..., k : k + length]).sum((0, 2), np.float64)
            d_padded[..., k : k + length] += s.weight[:, k, None].astype(g.dtype) * g
        np.copyto(d_x[..., steps], d_padded[..., lead:], "unsafe")
        if d_initial is not None:
            np.copyto(d_initial[rows], d_padded[..., :lead], "unsafe")
