"""The NumPy twins of the kernels of selective_scan.cu. Time is the first axis of what they hold."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.families.ssm.sequences import runs_on_host
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.scanners import AFFINE

TILE = 256  # steps between checkpoints


class Problem(NamedTuple):
    """As Refs or as arrays. B and C have an axis of groups."""

    u: Any
    delta: Any
    A: Any
    B: Any
    C: Any
    D: Any
    z: Any
    delta_bias: Any
    initial_state: Any
    delta_softplus: bool


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _recur(decays: Array, inputs: Array, first: Array) -> Array:
    """`first`, then h after each step of h = decay * h + input."""
    factors, terms = AFFINE.inclusive([decays, inputs])
    return np.concatenate([first[None], factors * first + terms])


class _Tile:
    def __init__(self, s: Problem, steps: slice, entering: Array) -> None:
        self.steps, self.wide = steps, s.A.dtype
        self.u, self.z = self.read(s.u), None if s.z is None else self.read(s.z)
        self.delta = self.read(s.delta) + (0 if s.delta_bias is None else s.delta_bias)
        self.dt = np.logaddexp(self.delta, 0) if s.delta_softplus else self.delta
        sharing = s.u.shape[1] // s.B.shape[1]
        self.B, self.C = (self.read(mixing).repeat(sharing, 2) for mixing in (s.B, s.C))
        self.driven, self.decays = self.dt * self.u, np.exp(self.dt[..., None] * s.A)
        self.h = _recur(self.decays, self.driven[..., None] * self.B, entering)
        self.skip = 0 if s.D is None else s.D
        self.y = (self.h[1:] * self.C).sum(-1) + self.skip * self.u
        self.gate = 1 if self.z is None else self.z * _sigmoid(self.z)

    def read(self, sequence: Array) -> Array:
        return np.moveaxis(sequence[..., self.steps], -1, 0).astype(self.wide)

    def write(self, sequence: Array, values: Array) -> None:
        np.copyto(sequence[..., self.steps], np.moveaxis(values, 0, -1), "unsafe")


def _tiles(length: int, offsets: Array | None) -> Iterator[tuple[slice, int, slice]]:
    """The rows of the states, the checkpoint and the steps of each."""
    for i, (rows, run) in enumerate(runs_on_host(offsets)):
        first, end, _ = run.indices(length)
        for start in range(first, end, TILE):
            yield rows, start // TILE + i, slice(start, min(start + TILE, end))


def forward(
    given: Sequence[Any],
    offsets: Array | None,
    output: Array,
    state: Array,
    checkpoints: Array | None,
) -> None:
    s = Problem(*given)
    state[...] = 0 if s.initial_state is None else s.initial_state
    for rows, k, steps in _tiles(output.shape[2], offsets):
        tile = _Tile(s, steps, state[rows])
        if checkpoints is not None:
            checkpoints[:, :, k] = state[rows]
        tile.write(output, tile.y * tile.gate)
        state[rows] = tile.h[-1]


def backward(
    given: Sequence[Any],
    offsets: Array | None,
    grad: Array,
    checkpoints: Array,
    d_u: Array,
    d_delta: Array,
    d_z: Array | None,
    d_state: Array,
    totals: Array,
    partial: Array,
) -> None:
    s = Problem(*given)
    for rows, k, steps in reversed([*_tiles(grad.shape[2], offsets)]):
        tile = _Tile(s, steps, checkpoints[:, :, k])
        outer = tile.read(grad)
        g = outer * tile.gate
        seen = g[..., None] * tile.C
        d_before = _recur(tile.decays[::-1], (tile.decays * seen)[::-1], d_state[rows])[::-1]
        d_h, d_exponent = d_before[1:] + seen, d_before[:-1] * tile.h[:-1]
        d_state[rows] = d_before[0]
        d_driven = (d_h * tile.B).sum(-1)
        d_dt = (d_exponent * s.A).sum(-1) + d_driven * tile.u
        d_dt *= _sigmoid(tile.delta) if s.delta_softplus else 1
        tile.write(d_u, d_driven * tile.dt + tile.skip * g)
        tile.write(d_delta, d_dt)
        if d_z is not None and tile.z is not None:
            opened = _sigmoid(tile.z)
            tile.write(d_z, outer * tile.y * opened * (1 + tile.z * (1 - opened)))
        parts = d_exponent * tile.dt[..., None], (g * tile.u)[..., None], d_dt[..., None]
        totals[rows] += np.concatenate(parts, -1).sum(0)
        for which, terms in enumerate((d_h * tile.driven[..., None], g[..., None] * tile.h[1:])):
            groups = np.stack(np.split(terms, s.B.shape[1], 2), 2)
            tile.write(partial[0, :, :, :, which], groups.sum(3))
