"""The state behind random ops."""

import os
import secrets
from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np

from baracuda_core import _native, catalog
from baracuda_core.api import memory
from baracuda_core.api.front import Front
from baracuda_core.base import forks
from baracuda_core.base.dtypes import int32
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.spec import Spec
from baracuda_core.catalog import surface

_unseeded: WeakSet["Generator"] = WeakSet()
_inherited: list[object] = []  # a child cannot free its parent's GPU memory


class Generator:
    """A seed, and on each device a count of the calls made so far.

    The count lives on the device, so a captured graph draws anew on each replay. A seed gives the
    same random bits on every device. With none the system gives one, anew in a forked child.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._lock = forks.Lock()
        self.manual_seed(secrets.randbits(64) if seed is None else seed)
        if seed is None:
            _unseeded.add(self)

    def manual_seed(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise ArgumentTypeError(f"Generator: 'seed' must be an int, not {seed!r}")
        if not -(2**63) <= int(seed) < 2**64:
            raise ArgumentValueError("Generator: 'seed' does not fit in 64 bits")
        self.seed = int(seed) % 2**64
        self._states: dict[str, _native.Array] = {}
        self._first_counts: dict[str, int] = {}  # of a copy, which needs no device until it draws
        _unseeded.discard(self)

    def state(self, device: str) -> _native.Array:
        """Its first use on a device copies from the host, which a capturing stream cannot do."""
        with self._lock:
            if device not in self._states:
                state = memory.empty(Spec((4,), int32, None, device))
                words = np.array([self.seed, self._first_counts.get(device, 0)], np.uint64)
                memory.copy_bytes(state, _native.import_array(words))
                self._states[device] = state
            return self._states[device]

    def next_key(self, device: str, beside: object = None) -> Any:
        """int32[4]: the seed, then the count, which advances on the stream of `beside`'s owner."""
        with self._lock:
            return _next_random_key()(self.state(device), beside)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy goes on to draw what this one would."""
        with self._lock:
            counts, words = dict(self._first_counts), np.empty(2, np.uint64)
            for device, state in self._states.items():
                memory.copy_bytes(_native.import_array(words), state)
                counts[device] = int(words[1])
        return Generator, (self.seed,), {"counts": counts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._first_counts = dict(state["counts"])


Generator.__module__ = "baracuda_core"  # as pickles name it


class _KeyFront(Front):
    """The core's front draws its keys from generators, so they call their op through this one."""

    surface = surface.CORE

    def maker(self, spec: Spec) -> None:
        return None


@cache
def _next_random_key() -> Callable[..., Any]:
    return _KeyFront().function(catalog.find("next_random_key"))


def _reseed() -> None:
    for generator in _unseeded:
        _inherited.append(generator._states)
        generator.seed, generator._states = secrets.randbits(64), {}


os.register_at_fork(after_in_child=_reseed)
default_generator = Generator()
