"""A regular expression and a vocabulary, as the tables that `grammar_mask_logits` reads."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.syntax import quoted
from baracuda_core.text.automaton import STOP, transitions
from baracuda_core.text.pattern import MalformedError, Pattern

_NEVER = 0xFE  # is not in UTF-8, and no state takes it
_MOST_TOKENS = 2**22


def _automaton(pattern: str) -> NDArray[np.int32]:
    try:
        pattern.encode()
        return transitions(Pattern(pattern))
    except UnicodeError:
        problem = "is not valid UTF-8"
    except MalformedError as error:
        problem = f"is malformed, or uses look-around, word boundaries or back-references ({error})"
    except ArgumentValueError as error:
        problem = str(error)
    raise ArgumentValueError(f"the regular expression {quoted(pattern)} {problem}")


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
        require(0 <= size <= _MOST_TOKENS, f"size is {size}; it may be up to {_MOST_TOKENS:,}")
        self.transitions = _automaton(pattern)
        never, stop, stops = bytes([_NEVER]), bytes([STOP]), set(stop_tokens)
        known = [piece if piece and STOP not in piece else never for piece in pieces[:size]]
        known += [never] * (size - len(known))
        self._pieces = [stop if n in stops else piece for n, piece in enumerate(known)]
        self.token_bytes = np.frombuffer(bytearray().join(self._pieces), np.uint8)
        self.token_offsets = np.cumsum([0, *map(len, self._pieces)], dtype=np.int32)

    def after(self, state: int, token: int) -> int:
        """The state that a token leads to, or -1."""
        for byte in self._pieces[token]:
            state = int(self.transitions[state, byte]) if state >= 0 else -1
        return state
