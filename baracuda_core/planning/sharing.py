"""Whether tensors have elements in common. Interleaved ones, as K and V in one cache, have none."""

from collections.abc import Sequence
from itertools import combinations, product
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.base import geometry
from baracuda_core.base.memory import array_at
from baracuda_core.base.spec import Spec

_MOST_PAIRS = 2000  # beyond which a map of the memory is quicker
_MOST_CANDIDATES = 10**6  # of NumPy's search, which is exponential for some strides


class Placed(NamedTuple):
    address: int
    spec: Spec

    @property
    def extent(self) -> tuple[int, int]:
        low, high = geometry.extent(self.spec.shape, self.spec.strides)
        size = self.spec.dtype.itemsize
        return self.address + low * size, self.address + high * size


def overlap(a: Placed, b: Placed) -> bool:
    """True too if that cannot be ruled out quickly."""
    (low, high), (other_low, other_high) = a.extent, b.extent
    if high <= other_low or other_high <= low:
        return False
    origin = min(low, other_low) - 1  # NumPy refuses address 0. It reads nothing.
    first, second = (array_at(address - origin, spec) for address, spec in (a, b))
    try:
        return np.shares_memory(first, second, max_work=_MOST_CANDIDATES)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def first_overlap(writers: Sequence[Placed], readers: Sequence[Placed]) -> tuple[int, int] | None:
    """A writer and another tensor that overlap, as positions in the writers, then the readers."""
    every, count = [*writers, *readers], len(writers)
    if count * len(every) > _MOST_PAIRS:
        suspect = _first_on_a_map(every, count)
        pairs: Any = () if suspect is None else product(range(min(count, suspect)), [suspect])
    else:
        pairs = (pair for pair in combinations(range(len(every)), 2) if pair[0] < count)
    return next(((i, j) for i, j in pairs if overlap(every[i], every[j])), None)


def _first_on_a_map(every: Sequence[Placed], writers: int) -> int | None:
    """The first that meets an earlier writer."""
    origin, end = min(x.extent[0] for x in every), max(x.extent[1] for x in every)
    unit = gcd(*(x.spec.dtype.itemsize for x in every), *(x.address - origin for x in every))
    taken = np.zeros((end - origin) // unit, bool)
    for i, (address, spec) in enumerate(every):
        width = spec.dtype.itemsize // unit
        strides = *(stride * width for stride in spec.strides), 1
        cells = np.ndarray(
            (*spec.shape, width), bool, taken.data, (address - origin) // unit, strides
        )
        if cells.any():
            return i
        if i < writers:
            cells.fill(True)
    return None
