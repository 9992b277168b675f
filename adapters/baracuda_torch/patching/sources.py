"""What the code of transformers' functions and classes mentions."""

import inspect
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from torch import nn


def decorated(function: Any) -> Any:
    """`kernels` makes a module of each function that it may swap."""
    if isinstance(function, nn.Module):
        return inspect.getclosurevars(type(function).forward).nonlocals.get("func", function)
    return function


def layers(function: Any) -> Iterator[Any]:
    """The function, and each one that it decorates."""
    while function is not None:
        yield function
        function = getattr(function, "__wrapped__", None)


def methods_of(cls: type) -> Iterator[FunctionType]:
    """Without their decorators, and those that every module or model has."""
    for base in cls.__mro__:
        if base.__module__.startswith(("torch.", "transformers.modeling_utils")):
            break
        functions = (x for x in vars(base).values() if isinstance(x, FunctionType))
        yield from (x for x in map(inspect.unwrap, functions) if isinstance(x, FunctionType))


def constants(function: Any) -> Iterator[Any]:
    for constant in function.__code__.co_consts:
        yield from constant if isinstance(constant, tuple | frozenset) else (constant,)


def parameters(function: Any) -> tuple[str, ...]:
    """The named ones."""
    code = inspect.unwrap(function).__code__
    return tuple(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
