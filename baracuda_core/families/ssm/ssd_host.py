"""Mamba-2 in NumPy, by the formulas of ssd.cuh and ssd_gradients.cu.

A chunk's arrays are [row, head, step, column].
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.families.ssm.sequences import runs_on_host
from baracuda_core.ir.functions import Array

STEPS = 64  # in a chunk


class Problem(NamedTuple):
    """As Refs or as arrays. The parameters are wide, and D is [heads, size]."""

    x: Any
    dt: Any
    A: Any
    B: Any
    C: Any
    D: Any
    dt_bias: Any
    initial_state: Any
    dt_softplus: bool
    dt_limit: Sequence[float]


class _Chunk:
    def __init__(self, s: Problem, first: int, end: int) -> None:
        self.steps, self.wide, (least, greatest) = slice(first, end), s.A.dtype, s.dt_limit
        self.x, sharing = self.read(s.x), s.x.shape[2] // s.B.shape[2]
        self.B, self.C = (self.read(mixing).repeat(sharing, 1) for mixing in (s.B, s.C))
        raw = self.read(s.dt[..., None]) + (0 if s.dt_bias is None else s.dt_bias[:, None, None])
        free = np.logaddexp(raw, 0) if s.dt_softplus else raw
        self.dt = np.clip(free, least, greatest)
        slope = 1 / (1 + np.exp(-raw)) if s.dt_softplus else np.ones_like(raw)
        self.slope = np.where((free < least) | (free > greatest), 0, slope)
        forgets = np.log(np.finfo(self.wide).smallest_subnormal) - 1  # as in ssd_steps.cu
        a = np.maximum(self.dt * s.A[:, None, None].astype(np.float64), forgets).cumsum(2)
        self.causal = np.tri(end - first, dtype=bool)
        self.L = np.exp(np.where(self.causal, a - a.swapaxes(2, 3), -np.inf)).astype(self.wide)
        self.from_start, self.to_end = np.exp(a).astype(self.wide), self.L[:, :, -1, :, None]
        self.G, self.decay = self.C @ self.B.swapaxes(2, 3), self.from_start[:, :, -1:]

    def read(self, sequence: Array) -> Array:
        return sequence[:, self.steps].swapaxes(1, 2).astype(self.wide)

    def write(self, sequence: Array, values: Array) -> None:
        np.copyto(sequence[:, self.steps], values.swapaxes(1, 2), "unsafe")

    def advanced(self, state: Array) -> Array:
        terms = (self.x * self.dt * self.to_end).swapaxes(2, 3) @ self.B
        return np.asarray(self.decay * state + terms)


def _bounds(s: Problem, run: slice) -> list[tuple[int, int]]:
    first, end, _ = run.indices(s.x.shape[1])
    return [(start, min(start + STEPS, end)) for start in range(first, end, STEPS)]


def _rows(s: Problem, states: Array | None, rows: slice) -> Array:
    if states is not None:
        return states[rows].astype(s.A.dtype)
    return np.zeros((len(s.x), *s.x.shape[2:], s.B.shape[3]), s.A.dtype)


def forward(given: Sequence[Any], offsets: Array | None, output: Array, last: Array | None) -> None:
    s = Problem(*given)
    for rows, run in runs_on_host(offsets):
        state = _rows(s, s.initial_state, rows)
        for bounds in _bounds(s, run):
            c = _Chunk(s, *bounds)
            y = c.from_start * (c.C @ state.swapaxes(2, 3)) + (c.G * c.L) @ (c.dt * c.x)
            c.write(output, y if s.D is None else y + s.D[:, None] * c.x)
            state = c.advanced(state)
        if last is not None:
            last[rows] = state


def backward(
    given: Sequence[Any],
    offsets: Array | None,
    grad: Array,
    grad_state: Array | None,
    outputs: Sequence[Any],
) -> None:
    """The gradients of A, D and the bias start from zeros."""
    s, (d_x, d_dt, d_A, d_B, d_C, d_D, d_bias, d_initial) = Problem(*given), outputs
    for rows, run in runs_on_host(offsets):
        states, d_state = [_rows(s, s.initial_state, rows)], _rows(s, grad_state, rows)
        for bounds in _bounds(s, run)[:-1]:
            states.append(_Chunk(s, *bounds).advanced(states[-1]))
        for bounds in reversed(_bounds(s, run)):
            c, state = _Chunk(s, *bounds), states.pop()
            g = c.read(grad)
            H = g @ (c.dt * c.x).swapaxes(2, 3) * c.L
            d_leaving, d_read = (
                c.to_end * (c.B @ d_state.swapaxes(2, 3)),
                c.from_start * (g @ state),
            )
            d_driven = d_leaving + (c.G * c.L).swapaxes(2, 3) @ g
            c.write(d_x, c.dt * d_driven + (0 if s.D is None else s.D[:, None] * g))
            d_written = c.to_end * c.dt * (c.x @ d_state)
            for target, d in (d_C, d_read + H @ c.B), (d_B, d_written + H.swapaxes(2, 3) @ c.C):
                c.write(target, np.stack(np.split(d, s.B.shape[2], 1), 1).sum(2))

            # terms[i][j] go from input j - 1 to output i. The states are the first input, and the
            # last output.
            terms = np.block(
                [
                    [_dots(d_read, c.C), H * c.G],
                    [
                        c.decay * (state * d_state).sum((2, 3), keepdims=True),
                        _dots(d_written, c.B).swapaxes(2, 3),
                    ],
                ]
            )
            across = np.tril(terms.cumsum(3)).sum(2)[..., :-1, None]
            d_raw = (_dots(d_driven, c.x) + s.A[:, None, None] * across) * c.slope
            c.write(d_dt[..., None], d_raw)
            d_A += (c.dt * across).sum((0, 2, 3))
            d_bias += d_raw.sum((0, 2, 3))
            if d_D is not None:
                d_D += (g * c.x).sum((0, 2) if d_D.ndim == 2 else (0, 2, 3))
            d_state = c.decay * d_state + (c.from_start * g).swapaxes(2, 3) @ c.C
        if d_initial is not None:
            d_initial[rows] = d_state


def _dots(a: Array, b: Array) -> Array:
    return np.asarray((a * b).sum(3, keepdims=True))
