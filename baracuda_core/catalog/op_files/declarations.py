"""The parameters and outputs that an op file declares, and the numbers that it gives them."""

import ast
import re
from typing import Any, NamedTuple

from baracuda_core.base import syntax
from baracuda_core.base.errors import RegistryError
from baracuda_core.catalog import limits
from baracuda_core.catalog.expressions import statements
from baracuda_core.catalog.op_files.shapes import Pattern

_NUMBERS: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (int, float)}


class Declared(NamedTuple):
    name: str
    kind: Pattern | str
    default: Any = None


def declarations(text: str) -> list[Declared]:
    match statements("def f(" + re.sub(r"\[\s*\]", "[()]", text) + "\n): ...", text):
        case [ast.FunctionDef(args=given)]:
            pass
        case _:
            raise RegistryError(f"cannot read {syntax.quoted(text)}")
    if len(given.args) > limits.PARAMETERS:
        raise RegistryError(f"there may be up to {limits.PARAMETERS} of them")
    if given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs or not given.args:
        raise RegistryError("write `name: type` for each, with no * and no /")
    defaults = [None] * (len(given.args) - len(given.defaults)) + given.defaults
    found = []
    for node, default in zip(given.args, defaults):
        if node.annotation is None:
            raise RegistryError(f"{node.arg} needs a type, as in `{node.arg}: T[..., n]`")
        kind = ast.unparse(node.annotation)
        if kind in _NUMBERS:
            value = default and number(node.arg, kind, ast.unparse(default))
            found.append(Declared(node.arg, kind, value))
        elif default:
            raise RegistryError(f"{node.arg} is a tensor, and can have no default")
        else:
            found.append(Declared(node.arg, Pattern.read(node.annotation)))
    return found


def number(name: str, kind: str, text: str) -> Any:
    try:
        literal = text.capitalize() if kind == "bool" else text
        value = ast.literal_eval(syntax.expression(literal.strip()))
    except (SyntaxError, ValueError, TypeError, OverflowError):
        value = None
    if type(value) not in _NUMBERS[kind] or abs(value) >= 1e308:
        raise RegistryError(f"{name} is {syntax.quoted(text)}, which is no {kind}")
    return float(value) if kind == "float" else value
