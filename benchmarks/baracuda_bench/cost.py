"""A time on the host, and its limit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from baracuda_bench.timing import batch_seconds, in_turns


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
    name: str,
    ours: Callable[[], Any],
    peer: Callable[[], Any],
    share: float,
    calls: int = 500,
    rounds: int = 40,
) -> Cost:
    """Batches take turns, so that a drift in the host's speed meets both."""
    sides = {"ours": ours, "peer": peer}
    timers = {side: partial(batch_seconds, call, wait, calls) for side, call in sides.items()}
    in_turns(timers, 1)
    ours_us, peer_us = (1e6 * seconds for seconds in in_turns(timers, rounds).values())
    return Cost(name, ours_us, share * peer_us, peer_us)
