"""A call without its tensors, as text: the form in which it travels inside a traced graph."""

import ast
from collections.abc import Callable, Sequence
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


class Item(Hole):
    """A symbolic float, which travels as a 0-d tensor on the host."""

    def __repr__(self) -> str:
        return f"n[{self.index}]"


_HOLES = {"t": Hole, "s": Size, "n": Item}


def abstracted(
    op: Op, values: Sequence[Any], as_tensor: Callable[[Any], Any] | None = None
) -> tuple[list[Any], list[Any], list[Any]]:
    """The normalised arguments with holes in them, and the tensors and sizes that fill those.

    A symbolic float is fixed at its value, unless `as_tensor` makes an Item of it.
    """
    tensors: list[Any] = []
    sizes: list[Any] = []

    def hole(kind: type[Hole], found: list[Any], value: Any) -> Hole:
        found.append(value)
        return kind(len(found) - 1)

    def plain(tree: Any) -> Any:
        if is_symbolic(tree):
            if not constant(tree).dtype.inexact:
                return hole(Size, sizes, tree)
            return hole(Item, tensors, as_tensor(tree)) if as_tensor else float(tree)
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
                return _HOLES[kind](index)
            case ast.Name(name):  # inf and nan
                return float(name)
            case ast.Attribute():  # a framework's constant, such as a memory format
                return ast.unparse(node)
            case ast.UnaryOp(ast.USub(), operand):
                return -visit(operand)
            case ast.Call(ast.Name("complex"), parts):
                return complex(*map(visit, parts))
        return ast.literal_eval(node)

    return visit(syntax.expression(text))


def read(
    text: str,
    tensors: Sequence[Any],
    sizes: Sequence[Any] = (),
    item: Callable[[Any], Any] = lambda tensor: tensor.item(),
) -> Any:
    def fill(tree: Any) -> Any:
        if isinstance(tree, Item):
            return item(tensors[tree.index])
        if isinstance(tree, Hole):
            return (sizes if isinstance(tree, Size) else tensors)[tree.index]
        return tree

    return map_tree(fill, parsed(text))
