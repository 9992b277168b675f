"""The state behind random ops."""

import secrets
from threading import Lock

import numpy as np

from baracuda_core.errors import ArgumentTypeError
from baracuda_core.tensor import Tensor


class Generator:
    """A seed, and on each device a count of the calls made so far.

    The count lives on the device, so a captured graph draws anew on each replay. A seed gives the
    same random bits on every device.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._lock = Lock()
        self.manual_seed(secrets.randbits(64) if seed is None else seed)

    def manual_seed(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise ArgumentTypeError(f"Generator: 'seed' must be an int, not {seed!r}")
        self.seed = int(seed) % 2**64
        self._states: dict[str, Tensor] = {}

    def state(self, device: str) -> Tensor:
        """Its first use on a device copies from the host, which a capturing stream cannot do."""
        from baracuda_core.transfer import asarray

        with self._lock:
            if device not in self._states:
                words = np.array([self.seed, 0], np.uint64).view(np.int32)
                self._states[device] = asarray(words, device=device)
            return self._states[device]

    def next_key(self, device: str, beside: object = None) -> Tensor:
        """int32[4]: the seed, then the count, which advances on the stream of `beside`'s owner."""
        from baracuda_core import ops

        state = self.state(device)
        with self._lock:
            key: Tensor = ops.next_random_key(state, beside)
            return key


default_generator = Generator()
