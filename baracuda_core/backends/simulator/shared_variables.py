"""Rewrites `__shared__` declarations, so that g++ instruments every access to them.

AddressSanitizer skips an access that is provably within a variable, such as one to a scalar or at a
constant index. So the variable becomes a reference that is bound at run time. It is thread-local
because a kernel's plain statics are its shared memory, and a static needs no capture in a lambda.
"""

import re
from itertools import count

_LITERAL = r'"(?:\\.|[^"\\\n])*"'
# Preprocessed text: literals and directives, which are skipped, or specifiers up to the keyword.
_START = re.compile(rf"{_LITERAL}|^#.*|(?P<before>(?:\b\w+[ \t]+)*)\b__shared__\b", re.MULTILINE)
_TOKEN = re.compile(rf"{_LITERAL}|^#.*|\w+|\S", re.MULTILINE)
# What follows the type, once all that is in brackets has gone.
_DECLARATORS = re.compile(r"\w+(?: ,[ *]*\w+)*$")
_NOT_NAMES = "__attribute__", "alignas", "const", "volatile", "__restrict__", "__restrict"


def _declared(text: str, start: int) -> tuple[list[str], int]:
    """The names that the declaration at `start` declares, and where it ends."""
    depth, outer = 0, list[str]()
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        depth += token in ("(", "[", "{")
        if token == ";" and not depth:
            names = _DECLARATORS.search(" ".join(outer))
            return re.findall(r"\w+", names[0]) if names else [], match.end()
        if not depth and token not in _NOT_NAMES and not token.startswith("#"):
            outer.append(token)
        depth -= token in (")", "]", "}")
    return [], len(text)


def behind_references(text: str) -> str:
    """`text` is preprocessed C++. Its lines keep their numbers."""
    pieces, done, numbers = list[str](), 0, count()
    for match in _START.finditer(text):
        if match["before"] is None:
            continue
        names, end = _declared(text, match.end())
        members = re.sub(r"\bstatic\b", "", match["before"]) + text[match.end() : end]
        storage = f"shared_storage_{next(numbers)}"
        pieces += text[done : match.start()], f"static struct {{ {members} }} {storage};"
        pieces += (
            f" static thread_local auto& {name} = sim::opaque({storage}.{name});" for name in names
        )
        done = end
    return "".join(pieces) + text[done:]
