"""Tensors within a user's lists, tuples, dicts and dataclasses. Dynamo steps through all this."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import fields
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

Test = Callable[[Any], bool]
Exchange = Callable[[list[Any]], Sequence[Any]]


def _is_record(tree: Any) -> bool:
    """Dynamo cannot ask the type of None or of a function for an attribute in PyTorch 2.11."""
    is_function = isinstance(tree, (FunctionType, MethodType, partial))
    return tree is not None and not is_function and hasattr(type(tree), "__dataclass_fields__")


def _holds(tree: Any) -> bool:
    return isinstance(tree, (list, tuple, dict)) or _is_record(tree)


def _names(record: Any) -> list[str]:
    return [field.name for field in fields(record) if hasattr(record, field.name)]


def _items(tree: Any) -> list[Any]:
    if isinstance(tree, (list, tuple)):
        return [*tree]
    if isinstance(tree, dict):
        return [*tree.values()]
    return [getattr(tree, name) for name in _names(tree)] if _is_record(tree) else []


def _fill(container: Any, like: Any, items: list[Any]) -> None:
    """Gives a list, a dict or a dataclass these items, under the keys of `like`."""
    if isinstance(container, list):
        container[:] = items
    elif isinstance(container, dict):
        for key in [key for key in container if key not in like]:
            del container[key]
        for key, item in zip([*like], items):
            container[key] = item
    else:
        for name, item in zip(_names(like), items):
            object.__setattr__(container, name, item)


def find_nested(wanted: Test, tree: Any) -> list[Any]:
    if wanted(tree):
        return [tree]
    found: list[Any] = []
    for item in _items(tree):
        found += [item] if wanted(item) else find_nested(wanted, item) if _holds(item) else []
    return found


def map_nested(wanted: Test, function: Callable[[Any], Any], tree: Any) -> Any:
    """A container in which nothing changes stays the same object."""
    return _mapped(wanted, function, tree)[0]


def _mapped(wanted: Test, function: Callable[[Any], Any], tree: Any) -> tuple[Any, bool]:
    """And whether it changed: Dynamo cannot ask if two lists are one in PyTorch 2.11."""
    if wanted(tree):
        made = function(tree)
        return made, made is not tree
    pairs = [_mapped(wanted, function, item) for item in _items(tree)]
    if not any(changed for _, changed in pairs):
        return tree, False
    new = [item for item, _ in pairs]
    if isinstance(tree, (list, tuple)):
        return type(tree)(*new) if hasattr(tree, "_fields") else type(tree)(new), True
    made = tree.copy() if type(tree) is dict else copy(tree)
    _fill(made, tree, new)
    return made, True


class _Node(NamedTuple):
    rebuild: Callable[[Any], Any]
    children: Any


def opened(tree: Any) -> Any:
    """Shows what each object with JAX's `tree_flatten` holds, such as a QuantTensor."""

    def node(whole: Any) -> _Node:
        children, fixed = whole.tree_flatten()
        shown = opened(children)
        rebuild = partial(type(whole).tree_unflatten, fixed)
        return _Node(lambda new: whole if new is children else rebuild(new), shown)

    return map_nested(lambda x: hasattr(type(x), "tree_unflatten"), node, tree)


def closed(tree: Any) -> Any:
    return map_nested(lambda x: type(x) is _Node, lambda x: x.rebuild(closed(x.children)), tree)


def _same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(a is b for a, b in zip(old, new))


def _exchanged(wanted: Test, exchange: Exchange, tree: Any) -> Any:
    if wanted(tree):
        return exchange([tree])[0]
    made = iter(exchange(find_nested(wanted, tree)))
    return map_nested(wanted, lambda _: next(made), tree)


def _mutable(
    wanted: Test, originals: list[Any], copies: list[Any]
) -> list[tuple[Any, Any, list[Any]]]:
    """Each container that can change, its copy, and what that holds now."""
    found = []
    for original, own in zip(originals, copies):
        if wanted(original):
            continue
        if isinstance(own, (list, dict)) or _is_record(own):
            found.append((original, own, _contents(own)))
        if items := _items(own):
            found += _mutable(wanted, _items(original), items)
    return found


def _contents(container: Any) -> list[Any]:
    return [*(container if isinstance(container, dict) else ()), *_items(container)]


def call_exchanged(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    inward: tuple[Test, Exchange],
    outward: tuple[Test, Exchange],
) -> Any:
    """Calls it with stand-ins for the tensors among its arguments, and exchanges those of its
    result back. What it stores in a container that it was given reaches the caller's."""
    given, (wanted, exchange) = [*args, *kwargs.values()], inward
    if all(map(wanted, given)):
        own, containers = [*exchange(given)], []
    else:
        own = _exchanged(wanted, exchange, given)
        containers = _mutable(wanted, given, own)
    result = function(*own[: len(args)], **dict(zip(kwargs, own[len(args) :])))
    if not containers:
        return _exchanged(*outward, result)
    changed = [(old, new) for old, new, held in containers if not _same(held, _contents(new))]
    result, *contents = _exchanged(*outward, [result, *[_items(new) for _, new in changed]])
    for (old, new), items in zip(changed, contents):
        _fill(old, new, items)
    return result
