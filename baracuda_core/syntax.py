"""Python's parser, for any thread. Signatures, formulas and calls are written in its syntax."""

import ast
from typing import Any


def _tree(text: str, mode: str) -> Any:
    # Before 3.11.8 and 3.12.2, CPython has one depth counter for all trees under construction. A
    # garbage collection can run another thread in the middle of one, which then fails its final
    # count. A lock would not keep out other libraries' parses, so it is built again.
    while True:
        try:
            return ast.parse(text, mode=mode)  # noqa: TID251
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise


def statements(text: str) -> list[ast.stmt]:
    module: ast.Module = _tree(text, "exec")
    return module.body


def expression(text: str) -> ast.expr:
    root: ast.Expression = _tree(text, "eval")
    return root.body
