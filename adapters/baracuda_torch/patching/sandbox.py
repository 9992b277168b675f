"""A module's own code, run on stand-ins. Submodules and Python functions are inlined, and all that
is read on the way becomes a guard."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, itemgetter
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from baracuda_core.api.guards import Opaque, Sandbox, StandIn, place_of
from baracuda_core.base.trees import leaves
from baracuda_torch.patching import lora
from baracuda_torch.patching.classes import unpatched_class
from baracuda_torch.patching.plain import is_unhooked
from baracuda_torch.traced import TORCH_MODULES

_STORES = ("_parameters", "_buffers", "_modules")
_INDEXED = dict, nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList
_ITERATORS = nn.Sequential.__iter__, nn.ModuleList.__iter__
_CONSTANTS = {bool, int, float, str, type(None), type(...), torch.dtype, torch.device, torch.Size}


def _is_torchs(function: Any) -> bool:
    """By where it was defined: `wraps` copies `__module__`."""
    if type(function) is FunctionType:
        return function.__globals__.get("__name__") in TORCH_MODULES
    return type(function) is BuiltinFunctionType and function.__module__ in TORCH_MODULES


def _native_is_in_place(function: Any) -> bool:
    """Whether the function of `torch` is, by which one of `torch.nn.functional` computes."""
    return _is_torchs(vars(torch).get(function.__name__, function))


def _dispatched(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for x in leaves([args, [*kwargs.values()]]):
        if hasattr(type(x), "__torch_function__"):
            return x.__torch_function__(function, (), args, kwargs)
    raise Opaque(f"it calls {function.__name__} with no tensor")


def _forward(module: nn.Module) -> Any:
    """None unless a call of the module is that function and nothing else."""
    return type(module).forward if is_unhooked(module) else None


def _hub_function(module: nn.Module) -> Any:
    """`kernels` makes a module of a function that it may swap, for all or for the running layer."""
    forward: Any = type(module).forward
    active = forward.__globals__.get("_ACTIVE_KERNEL_FUNCS")
    own, *_ = ((active and active.get()) or {}).get(id(module), [module])
    cell = forward.__closure__[forward.__code__.co_freevars.index("func")]
    return cell.cell_contents if is_unhooked(module) and is_unhooked(own) else None


def _inherited(cls: type) -> Callable[[Any], Any]:
    return partial(super, cls)


class _Container(StandIn):
    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        sandbox, number = place_of(self)
        if type(key) not in (int, str) or not isinstance(sandbox.values[number], _INDEXED):
            raise Opaque
        return sandbox.given(sandbox.read(number, itemgetter, key))

    def __iter__(self) -> Iterator[Any]:
        sandbox, number = place_of(self)
        if getattr(type(sandbox.values[number]), "__iter__", None) not in _ITERATORS:
            raise Opaque
        children: tuple[Any, ...] = sandbox.given(sandbox.read(number, _children))
        return iter(children)


def _children(module: nn.Module) -> tuple[Any, ...]:
    return (*module._modules.values(),)


class ModuleSandbox(Sandbox):
    """Tensors are `shown` as objects that have `__torch_function__`."""

    stand_in_type = _Container

    def __init__(self, parts: frozenset[str], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.parts = parts
        self._first: dict[int, int] = {}  # by the id of a function

    def attribute(self, number: int, name: str) -> Any:
        owner = self.values[number]
        # Module.__getattr__ takes ten times as long as these two reads.
        if isinstance(owner, nn.Module) and not hasattr(type(owner), name):
            for store in _STORES:
                if name in getattr(owner, store) and name not in vars(owner):
                    held = self.read(number, attrgetter, store)
                    return self.given(self.read(held, itemgetter, name))
        return super().attribute(number, name)

    def callable(self, number: int) -> Callable[..., Any]:
        function = self.values[number]
        if isinstance(function, nn.Module):
            return self.module(number)
        is_global = type(function) is FunctionType and "<" not in function.__code__.co_qualname
        if is_global or type(function) is BuiltinFunctionType or _is_torchs(function):
            # What a function reads is guarded once, however many modules call it.
            self.pin(number)
            number = self._first.setdefault(id(function), number)
        if hasattr(function, "stands_for") and function.stands_for[0] is function:
            held = self.read(self.read(number, attrgetter, "stands_for"), itemgetter, 1)
            return self.callable(self.read(held, attrgetter, function.__name__))
        if _is_torchs(function):
            if type(function) is FunctionType and not self._holds(number, _native_is_in_place):
                raise Opaque(f"torch.{function.__name__} was replaced")
            return partial(_dispatched, function)
        if type(function) is BuiltinFunctionType and function.__module__ == "math":
            return function
        return super().callable(number)

    def module(self, number: int) -> Callable[..., Any]:
        home = getattr(type(self.values[number]).forward, "__code__", None)
        is_function = home and home.co_qualname.startswith("_create_func_module.")
        called = self.read(number, _hub_function if is_function else _forward)
        if self.values[called] is None:
            raise Opaque("a module has hooks, or a `forward` of its own")
        function = self.callable(called)
        return function if is_function else MethodType(function, self.given(number))

    def is_adapted(self, number: int) -> bool:
        """Whether it is a LoRA or 4-bit layer, whose code is not traced."""
        cls = unpatched_class(self.values[number])
        return "lora" in self.parts and lora.op_of(cls.forward) is not None

    def _holds(self, number: int, test: Callable[[Any], bool]) -> bool:
        return self.values[self.read(number, test)] is True

    def builtin(self, name: str) -> Any:
        own = {"super": self._super, "isinstance": self._isinstance}
        return own.get(name) or super().builtin(name)

    def _class(self, given: Any) -> Any:
        if type(given) is tuple:
            return tuple(map(self._class, given))
        if type(given) is not _Container:
            return given
        self.pin(number := place_of(given)[1])
        return self.values[number]

    def _super(self, cls: Any = None, receiver: Any = None) -> Any:
        if cls is None:
            frame = sys._getframe(1)
            cls, receiver = (frame.f_locals[n] for n in ("__class__", frame.f_code.co_varnames[0]))
        return self.given(self.read(place_of(receiver)[1], _inherited, self._class(cls)))

    def _isinstance(self, x: Any, classes: Any) -> bool:
        classes = self._class(classes)
        if not hasattr(type(x), "__torch_function__"):
            return isinstance(self.values[place_of(x)[1]] if type(x) is _Container else x, classes)
        if any(cls is not Tensor and issubclass(cls, Tensor) for cls in leaves([classes])):
            raise Opaque
        return issubclass(Tensor, classes)


class Policy:
    """What a `ModuleSandbox` asks of values."""

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, Tensor)

    def is_constant(self, value: Any) -> bool:
        return type(value) in _CONSTANTS

    def pure(self, function: Any) -> None:
        return None

    def inner(self, value: Any) -> None:
        return None
