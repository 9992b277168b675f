"""GPTQ with activation order. Its product looks up a scale for every weight, unless the inputs are
sorted by group: then it is a plain one, by the same zeros and scales, of x in that order."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.families.quant.int4 import RUN


def in_order(g_idx: NDArray[Any], groups: int) -> bool:
    return np.array_equal(g_idx, np.arange(groups).repeat(len(g_idx) // (groups or 1)))


def gains_by_sorting(g_idx: NDArray[Any], groups: int) -> bool:
    """Whether its groups are equal, and of a size that the product's kernel takes."""
    return in_order(np.sort(g_idx), groups) and len(g_idx) % (RUN * groups or 1) == 0


class WatchedParts(MutableMapping[str, Any]):
    """The parts of a sorted weight. Whoever holds g_idx may edit it, so `unsort` comes first."""

    def __init__(self, parts: dict[str, Any], unsort: Callable[[], object]) -> None:
        self._parts, self._unsort = parts, unsort

    def _reaching(self, name: str) -> dict[str, Any]:
        if name == "g_idx":
            self._unsort()
        return self._parts

    def __getitem__(self, name: str) -> Any:
        return self._reaching(name)[name]

    def __setitem__(self, name: str, part: Any) -> None:
        self._reaching(name)[name] = part

    def __delitem__(self, name: str) -> None:
        del self._reaching(name)[name]

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return repr(self._parts)

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: dict[str, Any]) -> dict[str, Any]:
        return dict(self) | other

    def __ror__(self, other: dict[str, Any]) -> dict[str, Any]:
        return other | dict(self)
