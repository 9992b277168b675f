"""A regular expression and a vocabulary, as the tables that `grammar_mask_logits` reads."""

import re
from collections.abc import Collection, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from baracuda_core.errors import ArgumentValueError
from baracuda_core.extras import need

# UTF-8 has neither byte. Accepting states take the first, and no state takes the second.
_STOP, _NEVER = 0xFF, 0xFE
_END_OF_TEXT = 256


def _automaton(pattern: str) -> NDArray[np.int32]:
    """State 0 is the start, and the last is where _STOP leads."""
    outlines = need("outlines_core")
    alphabet = outlines.Vocabulary(_END_OF_TEXT, {bytes([b]): [b] for b in range(_NEVER)})
    try:
        brackets = re.sub(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]", "", pattern, flags=re.DOTALL)
        if min(accumulate((c == "(") - (c == ")") for c in f" {brackets}")) < 0:
            raise ValueError("a ) closes no group")  # it would close the one below
        # Without the $, `a|ab` would end at its first match. The library refuses a pattern that can
        # start with an anchor, so a line break leads, after which ^ matches too.
        index = outlines.Index(f"\n(?m:{pattern})$", alphabet)
    except ValueError as error:
        raise ArgumentValueError(
            f"the regular expression {pattern!r} is malformed, or uses look-around, word "
            f"boundaries or back-references ({str(error).splitlines()[0]})"
        ) from None
    moves = index.get_transitions()
    start = moves[index.get_initial_state()][ord("\n")]
    number = {state: n for n, state in enumerate(dict.fromkeys([start, *moves]))}
    table = np.full((len(number) + 1, 256), -1, np.int32)
    for state, of_state in moves.items():
        for byte, target in of_state.items():
            if byte == _END_OF_TEXT:
                table[number[state], _STOP] = len(number)
            else:
                table[number[state], byte] = number.get(target, -1)
    return table


class Grammar:
    """Lets through the tokens that keep a text on its way to matching `pattern` as a whole, and
    the `stop_tokens` once it does. `pieces` are the tokens' bytes; one with none never passes.

    A text starts in state 0. The logits have `size` entries, by default one for each piece.
    """

    def __init__(
        self,
        pattern: str,
        pieces: Sequence[bytes],
        stop_tokens: Collection[int],
        size: int | None = None,
    ) -> None:
        size = len(pieces) if size is None else size
        never, stop = bytes([_NEVER]), bytes([_STOP])
        known = [piece if piece and _STOP not in piece else never for piece in pieces[:size]]
        known += [never] * (size - len(known))
        self._pieces = [stop if n in stop_tokens else piece for n, piece in enumerate(known)]
        self.transitions = _automaton(pattern)
        self.token_bytes = np.frombuffer(bytearray().join(self._pieces), np.uint8)
        self.token_offsets = np.cumsum([0, *map(len, self._pieces)], dtype=np.int32)

    def after(self, state: int, token: int) -> int:
        """The state that a token leads to, or -1."""
        for byte in self._pieces[token]:
            state = int(self.transitions[state, byte]) if state >= 0 else -1
        return state
