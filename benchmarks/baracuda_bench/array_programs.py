"""Six programs as NumPy's users write them. Each takes the namespace of its arrays."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


def k_means(xp: Any, points: Any, centers: Any) -> Any:
    """Five of Lloyd's iterations."""
    lengths = xp.sum(points * points, axis=1, keepdims=True)
    for _ in range(5):
        distances = lengths - 2 * (points @ centers.T) + xp.sum(centers * centers, axis=1)
        labels = xp.argmin(distances, axis=1)
        members = (labels[:, None] == xp.arange(centers.shape[0])).astype(points.dtype)
        centers = members.T @ points / xp.maximum(xp.sum(members, axis=0), 1)[:, None]
    return centers


def pca(xp: Any, samples: Any) -> Any:
    """What is left of the standardised samples, without their eight leading components."""
    scores = (samples - xp.mean(samples, axis=0)) / xp.std(samples, axis=0)
    _, vectors = xp.linalg.eigh(scores.T @ scores / scores.shape[0])
    leading = vectors[:, -8:]
    return scores - (scores @ leading) @ leading.T


def stencil(xp: Any, u: Any) -> Any:
    """Ten steps of the heat equation, with fixed edges."""
    for _ in range(10):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        following = u.copy()
        following[1:-1, 1:-1] = 0.2 * (around + u[1:-1, 1:-1])
        u = following
    return u


def black_scholes(xp: Any, spot: Any, strike: Any, years: Any) -> Any:
    """The prices of European calls."""
    rate, volatility = 0.02, 0.3

    def normal_cdf(d: Any) -> Any:
        """By 26.2.16 of Abramowitz and Stegun, as the standard has no erf."""
        t = 1 / (1 + 0.33267 * xp.abs(d))
        density = xp.exp(-0.5 * d * d) / math.sqrt(2 * math.pi)
        tail = density * t * (0.4361836 + t * (-0.1201676 + t * 0.937298))
        return xp.where(d > 0, 1 - tail, tail)

    spread = volatility * xp.sqrt(years)
    d1 = (xp.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return spot * normal_cdf(d1) - strike * xp.exp(-rate * years) * normal_cdf(d1 - spread)


def pairwise_distances(xp: Any, a: Any, b: Any) -> Any:
    return xp.sqrt(xp.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1))


def fft_filter(xp: Any, signals: Any) -> Any:
    """A Gaussian low-pass filter, after the mean is taken away."""
    length = signals.shape[-1]
    gains = xp.exp(-((xp.fft.rfftfreq(length) / 0.05) ** 2)).astype(signals.dtype)
    centred = signals - xp.mean(signals, axis=-1, keepdims=True)
    return xp.fft.irfft(xp.fft.rfft(centred) * gains, n=length)


class Program(NamedTuple):
    function: Callable[..., Any]
    inputs: Callable[[np.random.Generator, int], list[Any]]  # at a scale


def _clusters(rng: np.random.Generator, n: int) -> list[Any]:
    """They lie far apart, so that rounding moves no point to another one."""
    centers = 4 * rng.standard_normal((64, 32))
    return [centers[rng.integers(64, size=256 * n)] + rng.standard_normal((256 * n, 32)), centers]


def _samples(rng: np.random.Generator, n: int) -> list[Any]:
    factors = rng.standard_normal((256 * n, 8)) @ rng.standard_normal((8, 64))
    return [factors + rng.standard_normal(factors.shape)]


SCALE = 4096
PROGRAMS = {
    "k-means": Program(k_means, _clusters),
    "PCA": Program(pca, _samples),
    "stencil": Program(stencil, lambda rng, n: [rng.random((n, n))]),
    "Black-Scholes": Program(black_scholes, lambda rng, n: [*rng.uniform(1, 3, (3, n * n))]),
    "pairwise distances": Program(pairwise_distances, lambda rng, n: [*rng.random((2, n, 16))]),
    "FFT filter": Program(fft_filter, lambda rng, n: [rng.standard_normal((n, 2 * n))]),
}


def inputs_of(program: Program, scale: int = SCALE) -> list[Any]:
    return [x.astype(np.float32) for x in program.inputs(np.random.default_rng(0), scale)]
