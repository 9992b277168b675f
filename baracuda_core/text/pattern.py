"""The structure of a regular expression, in the syntax of Rust's regex crate."""

import re
from collections.abc import Sequence
from typing import Any

from baracuda_core.base.errors import require

MOST_CHARACTERS = 500_000
MOST_DEPTH = 250

# A node is a tuple that starts with one of these, and refers to others by their numbers:
# (CHARACTER, source), (ANCHOR, one of ^ $ A z), (SEQUENCE, *parts), (CHOICE, *options) and
# (REPEAT, body, least, most or None). A source is one literal character, or a longer pattern.
CHARACTER, ANCHOR, SEQUENCE, CHOICE, REPEAT = range(5)

_TOKEN = re.compile(
    r"""(?P<escape> \\ (?: [pPxuU]\{[^{}]*\} | [pP]. | x.. | u.{4} | U.{8} | . )? )
      | (?P<flags> \(\? [imsuxU]* (?:-[imsuxU]+)? [:)] )
      | (?P<open> \( (?: \?P?<[^\W\d][\w.\[\]]*> )? )
      | (?P<repeat> (?: [*+?] | \{\ *+ (?=,?\ *+[0-9]) (?P<least>[0-9]*+) \ *+
                        (?P<comma>,\ *+)? (?P<most>[0-9]*+) \ *+\} ) \?? )
      | (?P<literal> [^\\()\[|.^$*+?{\#\s]+ )
      | (?P<other> . )""",
    re.VERBOSE | re.DOTALL,
)
_BRACKET = re.compile(r"\\.|\[\^?\]?|\]", re.DOTALL)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class MalformedError(ValueError):
    pass


class Pattern:
    """Equal nodes have one number. `shortest` has the fewest characters that each matches."""

    def __init__(self, text: str) -> None:
        require(len(text) <= MOST_CHARACTERS, f"has more than {MOST_CHARACTERS:,} characters")
        self.nodes: list[tuple[Any, ...]] = []
        self.shortest: list[int] = []
        self._numbers: dict[tuple[Any, ...], int] = {}
        self.root = self._read(text)

    def node(self, *node: Any) -> int:
        number = self._numbers.setdefault(node, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(node)
            self.shortest.append(self._shortest(*node))
        return number

    def _shortest(self, kind: int, *parts: Any) -> int:
        if kind == REPEAT:
            return int(min(self.shortest[parts[0]] * parts[1], 2**62))
        if kind in (SEQUENCE, CHOICE):
            lengths = [self.shortest[part] for part in parts]
            return sum(lengths) if kind == SEQUENCE else min(lengths)
        return int(kind == CHARACTER)

    def _sequence(self, parts: Sequence[int]) -> int:
        return parts[0] if len(parts) == 1 else self.node(SEQUENCE, *parts)

    def _joined(self, options: Sequence[Sequence[int]]) -> int:
        """Options share what they start with, through a trie. The pattern of a JSON object with n
        optional properties has n options, which a state would otherwise follow all at once."""
        if len(options) == 1:
            return self._sequence(options[0])
        trie: list[dict[int, int]] = [{}]
        ends = set()
        for parts in options:
            at = 0
            for part in parts:
                at = trie[at].setdefault(part, len(trie))
                if at == len(trie):
                    trie.append({})
            ends.add(at)
        backwards: dict[int, list[int]] = {}  # the parts that follow a node of the trie
        for at in reversed(range(len(trie))):
            tails: list[list[int]] = [[]] if at in ends else []
            for part, child in trie[at].items():
                tails.append(backwards.pop(child))
                tails[-1].append(part)
            if len(tails) > 1:
                tails = [[self.node(CHOICE, *(self._sequence(tail[::-1]) for tail in tails))]]
            backwards[at] = tails[0]
        return self._sequence(backwards[0][::-1])

    def _one_of(self, source: str, flags: str) -> int:
        modes = "".join(flag for flag in "isx" if flag in flags) + "-u" * ("u" not in flags)
        return self.node(CHARACTER, f"(?{modes}:{source})")

    def _literal(self, character: str, flags: str) -> int:
        if "i" in flags and character.lower() != character.upper():
            return self._one_of(character, flags)
        return self.node(CHARACTER, character)

    def _escape(self, source: str, flags: str) -> int:
        if source in (r"\A", r"\z", r"\Z"):
            return self.node(ANCHOR, "A" if source == r"\A" else "z")
        if len(source) == 1 or source[1] in "bB<>0123456789":
            raise MalformedError(f"it has {source}")
        plain = len(source) == 2 and not source[1].isalnum()
        return self.node(CHARACTER, source[1]) if plain else self._one_of(source, flags)

    def _repeated(self, body: int, token: re.Match[str]) -> int:
        if token["least"] is None:
            return self.node(REPEAT, body, *_COUNTS[token[0][0]])
        require(len(token[0]) < 40, "has a count with too many digits")
        least = int(token["least"] or 0)
        most = int(token["most"]) if token["most"] else None if token["comma"] else least
        if (most is not None and most < least) or (token["most"] and not token["comma"]):
            raise MalformedError(f"{token[0]} is no range")
        return self.node(REPEAT, body, least, most)

    def _read(self, text: str) -> int:
        options: list[list[int]] = [[]]  # of the innermost open group
        outer: list[tuple[list[list[int]], str]] = []
        flags, at = "mu", 0
        while token := _TOKEN.match(text, at):
            kind, source, parts, at = token.lastgroup, token[0], options[-1], token.end()
            if kind == "literal":
                parts += [self._literal(character, flags) for character in source]
            elif kind == "escape":
                parts.append(self._escape(source, flags))
            elif kind == "repeat":
                if not parts:
                    raise MalformedError(f"{source} follows nothing")
                parts[-1] = self._repeated(parts[-1], token)
            elif kind in ("open", "flags"):
                if not source.endswith(")"):
                    outer.append((options, flags))
                    options = [[]]
                    require(len(outer) <= MOST_DEPTH, f"nests more than {MOST_DEPTH} groups")
                if kind == "flags":
                    on, _, off = source[2:-1].partition("-")
                    flags = "".join({*flags, *on} - {*off})
            elif source == ")":
                if not outer:
                    raise MalformedError("a ) closes no group")
                group, (options, flags) = self._joined(options), outer.pop()
                options[-1].append(group)
            elif source == "|":
                options.append([])
            elif source in "[.":
                at = _end_of_class(text, token.start()) if source == "[" else at
                parts.append(self._one_of(text[token.start() : at], flags))
            elif source in "^$":
                parts.append(self.node(ANCHOR, source if "m" in flags else "Az"[source == "$"]))
            elif "x" not in flags or source == "{":
                parts.append(self.node(CHARACTER, source))
            elif source == "#":
                at = text.find("\n", at) + 1 or len(text)
        if outer:
            raise MalformedError("a ( is not closed")
        return self._joined(options)


def _end_of_class(text: str, start: int) -> int:
    """Classes nest, as in `[a-z&&[^x]]` and `[[:alpha:]]`."""
    depth = 0
    for mark in _BRACKET.finditer(text, start):
        depth += (mark[0][0] == "[") - (mark[0] == "]")
        if not depth:
            return mark.end()
    raise MalformedError("a [ is not closed")
