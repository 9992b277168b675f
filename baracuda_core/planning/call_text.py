"""A call without its tensors, as text: the form in which it travels inside a traced graph."""

import ast
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from baracuda_core.base import syntax
from baracuda_core.base.dtypes import DType
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import Leaves, constant, is_symbolic
from baracuda_core.planning.flat import Hole, map_tree
from baracuda_core.planning.inference import bind


class Size(Hole):
    """A symbolic size, which travels beside the text."""

    def __repr__(self) -> str:
        return f"s[{self.index}]"


def abstracted(op: Op, values: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """The normalised arguments with holes in them, and the tensors and sizes that fill those."""
    tensors: list[Any] = []
    sizes: list[Any] = []

    def hole(kind: type[Hole], found: list[Any], value: Any) -> Hole:
        found.append(value)
        return kind(len(found) - 1)

    def plain(tree: Any) -> Any:
        if is_symbolic(tree):
            return float(tree) if constant(tree).dtype.inexact else hole(Size, sizes, tree)
        return tree.item() if isinstance(tree, np.generic) else tree

    bound = bind(op, values, Leaves(partial(hole, Hole, tensors), lambda number: number))
    return map_tree(plain, [*bound.values()]), tensors, sizes


def write(tree: Any) -> str:
    if isinstance(tree, list | tuple):
        items = ", ".join(map(write, tree))
        return f"[{items}]" if type(tree) is list else f"({items}{',' * (len(tree) == 1)})"
    if isinstance(tree, DType):
        return repr(tree.name)
    if isinstance(tree, complex):
        return f"complex({write(tree.real)}, {write(tree.imag)})"
    return repr(float(tree) if isinstance(tree, float) else tree)


@lru_cache(maxsize=4096)
def parsed(text: str) -> Any:
    def visit(node: ast.expr) -> Any:
        match node:
            case ast.List(items):
                return [visit(item) for item in items]
            case ast.Tuple(items):
                return tuple(visit(item) for item in items)
            case ast.Subscript(ast.Name(kind), ast.Constant(int(index))):
                return Size(index) if kind == "s" else Hole(index)
            case ast.Name(name):  # inf and nan
                return float(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -visit(operand)
            case ast.Call(ast.Name("complex"), parts):
                return complex(*map(visit, parts))
        return ast.literal_eval(node)

    return visit(syntax.expression(text))


def read(text: str, tensors: Sequence[Any], sizes: Sequence[Any] = ()) -> Any:
    def fill(tree: Any) -> Any:
        if isinstance(tree, Hole):
            return (sizes if isinstance(tree, Size) else tensors)[tree.index]
        return tree

    return map_tree(fill, parsed(text))
