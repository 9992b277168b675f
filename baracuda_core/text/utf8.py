"""Automata that read the bytes of one character, and tell which classes it is in."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from baracuda_core.base.extras import need
from baracuda_core.text.pattern import MalformedError

_END = 256
# What an operation costs, in steps of the subset construction.
_STEPS_A_CLASS, _STEPS_A_SOURCE_CHARACTER, _STEPS_A_MOVE, _STEPS_A_ROW = 200, 50, 3, 30


@cache
def _alphabet() -> Any:
    return need("outlines_core").Vocabulary(_END, {bytes([b]): [b] for b in range(0xF5)})


class Decoder(NamedTuple):
    """Row 0 reads the first byte. An entry of `rows` is -1, a row, or `len(rows) + k` where the
    character is complete and is in just the classes `outcomes[k]`."""

    rows: NDArray[np.int32]
    outcomes: list[tuple[str, ...]]


class Decoders:
    """Classes go by their source. `spend` is told of the work, and may raise."""

    def __init__(self, spend: Callable[[int], None]) -> None:
        self._spend = spend
        self._classes: dict[str, tuple[int, Mapping[int, Mapping[int, int]]]] = {}
        self._made: dict[frozenset[str], Decoder] = {}

    def _class(self, source: str) -> tuple[int, Mapping[int, Mapping[int, int]]]:
        """The first state and the moves. A state with no move on a byte ends the character."""
        if source in self._classes:
            return self._classes[source]
        if len(source) == 1:
            found = 0, {n: {byte: n + 1} for n, byte in enumerate(source.encode())}
        else:
            self._spend(_STEPS_A_CLASS + _STEPS_A_SOURCE_CHARACTER * len(source))
            try:
                index = need("outlines_core").Index(source, _alphabet())
            except ValueError:
                written = source[source.index(":") + 1 : -1]
                raise MalformedError(f"{written[:80]} stands for no characters") from None
            moves = {state: to for state, to in index.get_transitions().items() if _END not in to}
            self._spend(_STEPS_A_MOVE * sum(map(len, moves.values())))
            found = index.get_initial_state(), moves
        self._classes[source] = found
        return found

    def of(self, classes: Collection[str]) -> Decoder:
        key = frozenset(classes)
        if key not in self._made:
            self._made[key] = self._product(sorted(key))
        return self._made[key]

    def _product(self, classes: list[str]) -> Decoder:
        automata = {source: self._class(source) for source in classes}
        queue = [tuple((source, first) for source, (first, _) in automata.items())]
        numbers = {queue[0]: 0}
        outcomes: dict[tuple[str, ...], int] = {}
        rows: list[list[int]] = []
        for states in queue:
            by_byte: dict[int, list[tuple[str, int]]] = {}
            for source, state in states:
                self._spend(len(moves := automata[source][1][state]))
                for byte, target in moves.items():
                    by_byte.setdefault(byte, []).append((source, target))
            self._spend(_STEPS_A_ROW)
            rows.append(row := [-1] * 256)
            for byte, targets in by_byte.items():
                # UTF-8 is a prefix code, so a character ends in all of its classes at once.
                if targets[0][1] in automata[targets[0][0]][1]:
                    row[byte] = numbers.setdefault(tuple(targets), len(queue))
                    if row[byte] == len(queue):
                        queue.append(tuple(targets))
                else:
                    outcome = tuple([source for source, _ in targets])
                    row[byte] = -2 - outcomes.setdefault(outcome, len(outcomes))
        table = np.array(rows, np.int32)
        return Decoder(np.where(table < -1, len(rows) - 2 - table, table), [*outcomes])
