"""Runs a function such that the tensors that it closes over are traced ones.

NumPy, CuPy and JAX let no other library answer `array[index]`. So a copy of the function runs, on
a view of its globals and cells. Unlike a Sandbox, this notes nothing and refuses nothing.
"""

from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from baracuda_core.api.guards import StandIn, place_of
from baracuda_core.api.traced import Traced, op_named
from baracuda_core.base.dtypes import DType
from baracuda_core.base.nested import map_nested
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves

_ARRAY_LIBRARIES = ("numpy", "cupy", "jax", "jaxlib")
_PACKAGES = ("baracuda_core", "baracuda_torch", "baracuda_jax", "baracuda_cupy")
_OURS = {"absolute": "abs", "clip": "clamp", "power": "pow", "negative": "neg"}
_OURS |= {"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"}
_OURS |= {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"}
_OURS |= {"greater": "gt", "greater_equal": "ge"}


def exposed(trace: Any, value: Any) -> Any:
    if type(value) is StandIn:
        sandbox, number = place_of(value)
        return sandbox.given(number)
    if isinstance(value, type | Enum | np.generic | DType | Traced | int | float | str):
        return value
    if hasattr(type(value), "__dlpack__") or isinstance(value, Spec):
        return trace.traced(value)
    if isinstance(value, list | tuple):
        return map_nested(lambda x: x is not value, partial(exposed, trace), value)
    holds = hasattr(value, "__dict__") or hasattr(value, "__slots__") or isinstance(value, dict)
    return _View(trace, value) if holds or callable(value) else value


class _View:
    """Of an object, a module, a dict or a function."""

    __slots__ = ("_parts",)

    def __init__(self, trace: Any, value: Any) -> None:
        object.__setattr__(self, "_parts", (trace, value))

    def __getattribute__(self, name: str) -> Any:
        trace, value = _parts(self)
        return exposed(trace, getattr(value, name))

    def __setattr__(self, name: str, new: Any) -> None:
        setattr(_parts(self)[1], name, new)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _called(*_parts(self), *args, **kwargs)


def _parts(view: _View) -> tuple[Any, Any]:
    parts: tuple[Any, Any] = object.__getattribute__(view, "_parts")
    return parts


def _forwarded(name: str) -> Any:
    def method(view: _View, *args: Any) -> Any:
        trace, value = _parts(view)
        if name == "bool":
            return bool(value)
        made = getattr(value, f"__{name}__")(*map(_plain, args))
        return map(partial(exposed, trace), made) if name == "iter" else exposed(trace, made)

    return method


for _name in ("getitem", "iter", "len", "contains", "bool", "eq", "hash", "index", "float"):
    setattr(_View, f"__{_name}__", _forwarded(_name))


def _plain(value: Any) -> Any:
    return _parts(value)[1] if type(value) is _View else value


def _called(trace: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    module = getattr(function, "__module__", None) or type(function).__module__
    if isinstance(function, partial):
        named = {name: exposed(trace, x) for name, x in function.keywords.items()} | kwargs
        return _called(trace, function.func, *exposed(trace, function.args), *args, **named)
    if type(function) is MethodType:
        return _called(trace, function.__func__, exposed(trace, function.__self__), *args, **kwargs)
    if module.partition(".")[0] in _ARRAY_LIBRARIES:
        return _of_library(trace, function, "lax" not in module, args, kwargs)
    if module.startswith(_PACKAGES):
        return function(*map(_plain, args), **{name: _plain(x) for name, x in kwargs.items()})
    if type(function) is FunctionType:
        return _copied(trace, function)(*args, **kwargs)
    if type(method := type(function).__call__) is FunctionType:
        return _copied(trace, method)(exposed(trace, function), *args, **kwargs)
    return exposed(trace, function(*map(_plain, args), **kwargs))


def _of_library(trace: Any, function: Any, like_numpy: bool, args: Any, kwargs: Any) -> Any:
    """On closed-over tensors alone it runs. Else a pointwise one of NumPy's stands for our op."""
    traced = [x for x in leaves([args, [*kwargs.values()]]) if isinstance(x, Traced)]
    sources = trace.recorder.sources
    if all(x.value.data in sources for x in traced):
        args, kwargs = map_nested(
            lambda x: isinstance(x, Traced), lambda x: sources[x.value.data], (args, kwargs)
        )
        return exposed(trace, function(*args, **kwargs))
    name = getattr(function, "__name__", "").removeprefix("cupy_")
    op = op_named(_OURS.get(name, name)) if like_numpy and hasattr(np, name) else None
    return traced[0].apply(op.name, *args, **kwargs) if op else function(*args, **kwargs)


class _Globals(dict[str, Any]):
    def __init__(self, trace: Any, names: dict[str, Any]) -> None:
        super().__init__(__name__=names.get("__name__"))
        self.trace, self.names = trace, names

    def __missing__(self, name: str) -> Any:
        return exposed(self.trace, self.names[name])


def _copied(trace: Any, function: FunctionType) -> FunctionType:
    def cell(own: CellType) -> CellType:
        try:
            held = own.cell_contents
        except ValueError:  # it is not yet bound
            return own
        return own if (seen := exposed(trace, held)) is held else CellType(seen)

    names, defaults = _Globals(trace, function.__globals__), exposed(trace, function.__defaults__)
    cells = (*map(cell, function.__closure__ or ()),)
    made = FunctionType(function.__code__, names, None, defaults, cells)
    made.__kwdefaults__ = {n: exposed(trace, x) for n, x in (function.__kwdefaults__ or {}).items()}
    return made
