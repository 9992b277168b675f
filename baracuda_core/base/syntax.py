"""Python's parser, for any thread. Signatures, formulas and calls are written in its syntax."""

import ast
from typing import Any

# All that walks a tree recurses, by up to six frames a level, and Python allows 1,000 frames.
MOST_DEPTH = 100
_TOO_DEEP = f"it nests more than {MOST_DEPTH} deep"


def _parse(text: str, mode: str) -> Any:
    # Before 3.11.8 and 3.12.2, CPython has one depth counter for all trees under construction. A
    # garbage collection can run another thread in the middle of one, which then fails its final
    # count. A lock would not keep out other libraries' parses, so it is built again.
    while True:
        try:
            return ast.parse(text, mode=mode)  # noqa: TID251
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise
        except (RecursionError, MemoryError):  # the second is for the parser's own stack
            raise SyntaxError(_TOO_DEEP) from None


def _tree(text: str, mode: str) -> Any:
    root = _parse(text, mode)
    level = [root] if len(text) >= MOST_DEPTH else []
    # The root, a statement and a name's context are no levels of an expression.
    for _ in range(MOST_DEPTH + 3):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return root
    raise SyntaxError(_TOO_DEEP)


def quoted(text: str) -> str:
    """For a message."""
    return repr(text if len(text) <= 200 else f"{text[:200]}...")


def statements(text: str) -> list[ast.stmt]:
    module: ast.Module = _tree(text, "exec")
    return module.body


def expression(text: str) -> ast.expr:
    root: ast.Expression = _tree(text, "eval")
    return root.body
