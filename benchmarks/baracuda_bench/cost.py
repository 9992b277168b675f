"""A time on the host, and its limit."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from baracuda_bench.timing import host_seconds


class Cost(NamedTuple):
    name: str
    ours_us: float
    limit_us: float | None = None
    peer_us: float | None = None

    @property
    def met(self) -> bool:
        return self.limit_us is None or self.ours_us <= self.limit_us


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def against(
    name: str, ours: Callable[[], Any], peer: Callable[[], Any], share: float, calls: int = 500
) -> Cost:
    """Turn about, so that a drift in the host's speed meets both."""
    rounds = range(5 if calls > 1 else 1)
    pairs = [[1e6 * host_seconds(f, wait, calls) for f in (ours, peer)] for _ in rounds]
    ours_us, peer_us = map(statistics.median, zip(*pairs))
    return Cost(name, ours_us, share * peer_us, peer_us)
