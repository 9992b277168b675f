"""The NumPy twins of the kernels in ctc.cu."""

import numpy as np

from baracuda_core.backends.faults import Fault
from baracuda_core.base.geometry import Shape
from baracuda_core.ir.functions import Array


def prepare(
    shape: Shape,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    bad_steps: Fault,
    bad_length: Fault,
    bad_label: Fault,
    labels: Array,
    lengths: Array,
) -> None:
    start = 0
    labels.fill(0)
    for n, (steps, length) in enumerate(zip(input_lengths, target_lengths)):
        own = targets[n] if targets.ndim == 2 else targets[start:]
        if not 0 <= steps <= shape[0]:
            raise bad_steps.exception(steps)
        if not 0 <= length <= len(own):
            raise bad_length.exception(length)
        own, start, lengths[n] = own[:length], start + length, (steps, length)
        if (bad := (own < 0) | (own >= shape[2])).any():
            raise bad_label.exception(own[bad][0])
        if length <= steps:
            labels[n, :length, 0] = own


def _symbols(labels: Array, length: int, blank: int) -> Array:
    symbols = np.full(2 * length + 1, blank)
    symbols[1::2] = labels[:length, 0]
    return symbols


def _walk(emitted: Array, symbols: Array, paths: Array) -> Array:
    """Fills `paths`, and returns the log-probability of them all."""
    row = np.full(len(symbols) + 2, -np.inf)  # after two states that none can reach
    row[2] = 0
    skips = symbols != np.roll(symbols, 2)
    for t, emissions in enumerate(emitted):
        arriving = np.logaddexp(
            np.logaddexp(row[2:], row[1:-1]), np.where(skips, row[:-2], -np.inf)
        )
        paths[t] = row[2:] = arriving + emissions
    return np.asarray(np.logaddexp(row[-1], row[-2]))


def forward(
    x: Array, blank: int, labels: Array, lengths: Array, losses: Array, paths: Array | None
) -> None:
    losses.fill(np.inf)
    for n, (steps, length) in enumerate(lengths):
        if length > steps:
            continue
        symbols = _symbols(labels[n], length, blank)
        emitted = x[:steps, n, symbols].astype(losses.dtype)
        if paths is None:
            losses[n] = -_walk(emitted, symbols, np.empty_like(emitted))
        else:
            alpha, beta = paths[:, n, :steps, : len(symbols)]
            losses[n] = -_walk(emitted, symbols, alpha)
            _walk(emitted[::-1, ::-1], symbols[::-1], beta[::-1, ::-1])


def backward(
    x: Array,
    blank: int,
    labels: Array,
    lengths: Array,
    scales: Array,
    losses: Array,
    paths: Array,
    zero_infinity: bool,
    dx: Array,
) -> None:
    dx.fill(0)
    for n, (steps, length) in enumerate(lengths):
        if losses[n] == np.inf:
            dx[:steps, n] = 0 if zero_infinity else np.nan
            continue
        symbols, scores = _symbols(labels[n], length, blank), x[:steps, n].astype(losses.dtype)
        alpha, beta = paths[:, n, :steps, : len(symbols)]
        shares = np.where(
            alpha == -np.inf, 0, np.exp(alpha + losses[n] + beta - scores[:, symbols])
        )
        slopes = np.exp(scores)
        np.subtract.at(slopes.T, symbols, shares.T)
        dx[:steps, n] = scales[n] * slopes
