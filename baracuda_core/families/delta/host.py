"""The gated delta rule in NumPy, a token at a time. Sequences are [batch, token, head, column]."""

from typing import Any, NamedTuple

import numpy as np

from baracuda_core.families.ssm.sequences import runs_on_host
from baracuda_core.ir.functions import Array

_EPSILON = 1e-6
_SPAN = 64  # tokens whose states the backward pass holds at once


class _Tokens(NamedTuple):
    """Each as columns [..., key, 1] or rows [..., 1, value] of the state, for all heads."""

    q: Array
    k: Array
    v: Array
    decay: Array
    beta: Array
    over_q: Array
    over_k: Array

    @staticmethod
    def of(problem: tuple[Any, ...]) -> "_Tokens":
        *given, _, normalises = problem
        wide = np.float64 if given[0].dtype == np.float64 else np.float32
        q, k, v, g, beta = (x.astype(wide) for x in given)
        q, k = (x.repeat(v.shape[2] // x.shape[2], 2)[..., None] for x in (q, k))
        over_q, over_k = (
            ((x * x).sum(3, keepdims=True) + _EPSILON) ** (-0.5 if normalises else 0)
            for x in (q, k)
        )
        decay = np.exp(g[..., None] if g.ndim == 4 else g[..., None, None])
        rest = v[..., None, :], decay, beta[..., None, None], over_q, over_k
        return _Tokens(q * over_q, k * over_k, *rest)

    def start(self, given: Array | None, rows: slice) -> Array:
        shape = len(self.v), *self.k.shape[2:4], self.v.shape[4]
        return (np.zeros(shape) if given is None else given[rows]).astype(self.v.dtype)

    def step(self, state: Array, t: int) -> tuple[Array, Array, Array]:
        """The state that has decayed, the error, and the next state."""
        decayed = self.decay[:, t] * state
        error = self.v[:, t] - self.k[:, t].mT @ decayed
        return decayed, error, decayed + self.beta[:, t] * self.k[:, t] * error


def forward(
    problem: tuple[Any, ...],
    offsets: Array | None,
    before: Array | None,
    output: Array,
    after: Array | None,
) -> None:
    x, scale = _Tokens.of(problem), problem[5]
    for rows, span in runs_on_host(offsets):
        state = x.start(before, rows)
        for t in range(output.shape[1])[span]:
            state = x.step(state, t)[2]
            output[:, t] = scale * (x.q[:, t].mT @ state)[:, :, 0]
        if after is not None:
            after[rows] = state


def backward(
    problem: tuple[Any, ...],
    offsets: Array | None,
    before: Array | None,
    grad: Array,
    grad_state: Array | None,
    *results: Any,
) -> None:
    x, (scale, normalises) = _Tokens.of(problem), problem[5:]
    dy = scale * grad.astype(x.v.dtype)[..., None, :]
    dq, dk, dv, dg, d_beta = map(np.zeros_like, (x.q, x.k, x.v, x.k, x.beta))
    for rows, span in runs_on_host(offsets):
        tokens, checkpoints = range(grad.shape[1])[span], []
        state, d_state = x.start(before, rows), x.start(grad_state, rows)
        for i, t in enumerate(tokens):
            if i % _SPAN == 0:
                checkpoints.append((state, tokens[i : i + _SPAN]))
            state = x.step(state, t)[2]
        for state, some in reversed(checkpoints):
            steps: list[tuple[Array, Array, Array]] = []
            for t in some:
                steps.append(x.step(steps[-1][2] if steps else state, t))
            for t, (decayed, error, after) in zip(reversed(some), reversed(steps)):
                k, beta = x.k[:, t], x.beta[:, t]
                d_state = d_state + x.q[:, t] * dy[:, t]
                written = d_state @ error.mT
                dq[:, t], dv[:, t] = after @ dy[:, t].mT, beta * (k.mT @ d_state)
                dk[:, t], d_beta[:, t] = beta * written - decayed @ dv[:, t].mT, k.mT @ written
                d_state = d_state - k * dv[:, t]
                dg[:, t] = (d_state * decayed).sum(3, keepdims=True)
                d_state *= x.decay[:, t]
        if results[5] is not None:
            results[5][rows] = d_state

    for result, d, unit, over in zip(results, (dq, dk), (x.q, x.k), (x.over_q, x.over_k)):
        d = (d - unit * (unit.mT @ d)) * over if normalises else d
        sharing = d.shape[2] // result.shape[2]
        result[...] = d.reshape(*result.shape[:3], sharing, result.shape[3]).sum(3)
    results[2][...], results[4][...] = dv[..., 0, :], d_beta[..., 0, 0]
    results[3][...] = dg[..., 0] if results[3].ndim == 4 else dg.sum((3, 4))
