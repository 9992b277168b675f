"""A call's arguments as a flat list of tensors and a template to put them back in."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from baracuda_core.catalog.op import Op
from baracuda_core.catalog.signature import STATIC, is_tensor


class Hole:
    __slots__ = ("index",)
    shape = ()  # so that one can be bound in the place of any tensor

    def __init__(self, index: int) -> None:
        self.index = index

    def __repr__(self) -> str:
        return f"t[{self.index}]"


class Flat(NamedTuple):
    tensors: list[Any]
    owners: list[str]  # the parameter or result that each belongs to
    template: list[Any]

    def filled(self, tensors: Sequence[Any]) -> list[Any]:
        return [fill(item, tensors.__getitem__) for item in self.template]

    def emptied(self) -> "Flat":
        return self._replace(tensors=[])


def fill(tree: Any, tensor: Callable[[int], Any]) -> Any:
    if type(tree) is list:
        return [fill(item, tensor) for item in tree]
    return tensor(tree.index) if type(tree) is Hole else tree


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    """On the items of nested lists and tuples. A closure that called itself would be a reference
    cycle, and keep the tensors that it sees until the collector runs."""
    if isinstance(tree, list | tuple):
        items = [map_tree(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree)


def _with_holes(flat: Flat, name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_with_holes(flat, name, item) for item in value]
    if not is_tensor(value):
        return value
    flat.tensors.append(value)
    flat.owners.append(name)
    return Hole(len(flat.tensors) - 1)


def flatten(names: Sequence[str], values: Sequence[Any], static: Sequence[bool] = ()) -> Flat:
    flat = Flat([], [], [])
    for i, (name, value) in enumerate(zip(names, values)):
        flat.template.append(value if static and static[i] else _with_holes(flat, name, value))
    return flat


def flatten_arguments(op: Op, values: Sequence[Any]) -> Flat:
    return flatten(op.names, values, [parameter.keying == STATIC for parameter in op.parameters])
