"""Nested lists of tensors."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any


def leaves(tree: Any) -> Iterator[Any]:
    """The items of nested lists, but for None."""
    if isinstance(tree, (list, tuple)):
        for item in tree:
            yield from leaves(item)
    elif tree is not None:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, (list, tuple)):
        return [map_leaves(function, item) for item in tree]
    return None if tree is None else function(tree)


def _items(tree: Any) -> list[Any]:
    if isinstance(tree, dict):
        return [*tree.values()]
    if isinstance(tree, (list, tuple)):
        return [*tree]
    if hasattr(type(tree), "__dataclass_fields__"):
        return [getattr(tree, field.name) for field in fields(tree) if field.init]
    return []


def find_nested(wanted: Callable[[Any], bool], tree: Any) -> list[Any]:
    """Among what a user's lists, tuples, dicts and dataclasses hold."""
    return (
        [tree] if wanted(tree) else [x for item in _items(tree) for x in find_nested(wanted, item)]
    )


def map_nested(wanted: Callable[[Any], bool], function: Callable[[Any], Any], tree: Any) -> Any:
    """A container that holds nothing wanted stays the same object."""
    if wanted(tree):
        return function(tree)
    if not find_nested(wanted, tree):
        return tree
    new = [map_nested(wanted, function, item) for item in _items(tree)]
    if isinstance(tree, (list, tuple)):
        return type(tree)(*new) if hasattr(tree, "_fields") else type(tree)(new)
    if not isinstance(tree, dict):
        return replace(tree, **dict(zip([field.name for field in fields(tree) if field.init], new)))
    made = tree.copy()
    for key, value in zip(tree, new):
        made[key] = value
    return made
