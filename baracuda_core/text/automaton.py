"""A regular expression as a table of transitions on bytes, built within a budget.

A term is what is left to match: a node and the term after it, or DONE. Terms are made as they are
reached (Antimirov's partial derivatives), so a count costs nothing until a state needs it. A state
is a set of terms, between two characters. The states inside a character come from a `Decoder`.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.text.pattern import ANCHOR, CHARACTER, CHOICE, REPEAT, SEQUENCE, Pattern
from baracuda_core.text.utf8 import Decoder, Decoders

STOP = 0xFF  # is not in UTF-8. It leads from an accepting state to the last one.
MOST_STATES = 250_000
MOST_STEPS = 4_000_000
_TOO_MANY_STATES = f"needs more than {MOST_STATES:,} states"
_STEPS_A_STATE, _STEPS_A_COUNT, _STEPS_A_TERM = 20, 20, 4
_DONE = 0


class _Subsets:
    """Each state has a decoder, a target for each of its outcomes, and may accept."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern, self._steps = pattern, 0
        self._terms = [(-1, -1)]
        self._numbers: dict[tuple[int, int], int] = {}
        self._unfolded: dict[int, list[int]] = {}
        self.states: list[tuple[Decoder, list[int], bool]] = []
        self._explore()

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MOST_STEPS:
            raise ArgumentValueError(f"takes more than {MOST_STEPS:,} steps to compile")

    def _term(self, node: int, rest: int) -> int:
        number = self._numbers.setdefault((node, rest), len(self._terms))
        if number == len(self._terms):
            self._terms.append((node, rest))
        return number

    def _unfold(self, node: tuple[Any, ...], rest: int) -> list[int]:
        """The terms that a sequence, a choice or a repeat stands for."""
        kind, *parts = node
        self._spend(_STEPS_A_TERM * len(parts))
        if kind == CHOICE:
            return [self._term(option, rest) for option in parts]
        if kind == SEQUENCE:
            for part in reversed(parts):
                rest = self._term(part, rest)
            return [rest]
        body, least, most = parts
        if most == 0:
            return [rest]
        self._spend(_STEPS_A_COUNT)
        fewer = max(least - 1, 0), most and most - 1
        after = rest if most == 1 else self._term(self._pattern.node(REPEAT, body, *fewer), rest)
        return [self._term(body, after), *[rest] * (least == 0)]

    def _closure(self, terms: Iterable[int], holding: str) -> tuple[dict[str, list[int]], bool]:
        """The terms after each class of characters, and whether DONE is reached. `holding` has the
        anchors that hold."""
        moves: dict[str, list[int]] = defaultdict(list)
        seen, pending, nodes, steps = {_DONE}, [*terms], self._pattern.nodes, 0
        done = False
        while pending:
            term, steps = pending.pop(), steps + 1
            if term in seen:
                done = done or term == _DONE
                continue
            seen.add(term)
            number, rest = self._terms[term]
            node = nodes[number]
            if node[0] == CHARACTER:
                moves[node[1]].append(rest)
            elif node[0] == ANCHOR:
                pending += [rest] * (node[1] in holding)
            else:
                if term not in self._unfolded:
                    self._unfolded[term] = self._unfold(node, rest)
                pending += self._unfolded[term]
        self._spend(steps)
        return moves, done

    def _explore(self) -> None:
        anchors = {node[1] for node in self._pattern.nodes if node[0] == ANCHOR}
        decoders, rows = Decoders(self._spend), 1
        queue: list[tuple[tuple[int, ...], str]] = []
        queue.append(((self._term(self._pattern.root, _DONE),), "A^"))
        numbers = {queue[0]: 0}
        for terms, behind in queue:
            moves, accepts = self._closure(terms, behind)
            before_newline = moves
            if anchors & {"$", "z"}:
                before_newline, _ = self._closure(terms, f"{behind}$")
                _, accepts = self._closure(terms, f"{behind}$z")
            decoder = decoders.of([*before_newline, "\n"] if anchors else moves)
            rows += len(decoder.rows)
            require(rows <= MOST_STATES, _TOO_MANY_STATES)
            targets, steps = [], _STEPS_A_STATE
            for classes in decoder.outcomes:
                newline = bool(anchors) and "\n" in classes
                allowed = before_newline if newline else moves
                after = {term for source in classes for term in allowed.get(source, ())}
                state = tuple(sorted(after)), "^" * newline
                targets.append(numbers.setdefault(state, len(queue)) if after else -1)
                if targets[-1] == len(queue):
                    queue.append(state)
                steps += len(classes) + len(after) + _STEPS_A_TERM
                if steps > MOST_STEPS:
                    break
            self._spend(steps)
            self.states.append((decoder, targets, accepts))

    def alive(self) -> set[int]:
        """The states from which a match can be completed."""
        sources = defaultdict(list)
        for state, (_, targets, _) in enumerate(self.states):
            for target in targets:
                sources[target].append(state)
        found: set[int] = set()
        pending = [state for state, (_, _, accepts) in enumerate(self.states) if accepts]
        while pending:
            if (state := pending.pop()) not in found:
                found.add(state)
                pending += sources[state]
        return found


def transitions(pattern: Pattern) -> NDArray[np.int32]:
    """State 0 is the start. A byte after which no match is possible leads to -1."""
    require(pattern.shortest[pattern.root] < MOST_STATES, _TOO_MANY_STATES)
    subsets = _Subsets(pattern)
    states, alive = subsets.states, subsets.alive()
    require(0 in alive, "matches no text")
    firsts = np.cumsum([0, *(len(decoder.rows) for decoder, _, _ in states)]).tolist()
    table = np.full((firsts[-1] + 1, 256), -1, np.int32)
    for first, end, (decoder, targets, accepts) in zip(firsts, firsts[1:], states):
        leaving = [firsts[target] if target in alive else -1 for target in targets]
        rows = table[first:end]
        rows[:] = np.array([*range(first, end), *leaving, -1], np.int32)[decoder.rows]
        if -1 in leaving:
            for _ in range(3):  # the bytes of a character that may come before its last
                rows[np.isin(rows, first + np.flatnonzero((rows[1:] < 0).all(1)) + 1)] = -1
        if accepts:
            table[first, STOP] = firsts[-1]
    return table
