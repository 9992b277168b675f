"""A module is patched by giving it a subclass of its class, so that no other model changes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, update_wrapper
from inspect import unwrap
from types import CellType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import nn

from baracuda_torch.patching.plain import Original, is_unhooked, is_unobserved

# The class to be patched -> the fused forms of its methods. One that returns None has done
# nothing, and leaves the call to the class. Pickles name these functions.
Methods = Callable[[Any], dict[str, Any]]
RETURNED_NONE = object()  # from a fused form that has run, and whose result is None


class Replacement(NamedTuple):
    op: str
    methods: Methods


class StandIn:
    """A module with other values for some attributes, to run the module's own code on."""

    def __init__(self, module: Any, /, **attributes: Any) -> None:
        self.stands_for = module
        for name, value in attributes.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stands_for, name)


def uncast(x: torch.Tensor) -> AbstractContextManager[Any]:
    """Turns autocast off, for an op that must keep the dtypes of the code that it stands for."""
    kind = "cuda" if x.is_cuda else x.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


def lowered(x: torch.Tensor) -> torch.Tensor:
    """In the dtype that autocast gives the operands of a product."""
    kind = x.device.type
    casts = torch.is_autocast_enabled(kind) and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(kind)) if casts else x


def definer(cls: type, name: str = "forward") -> type:
    """The class whose method this one runs."""
    return next(base for base in cls.__mro__ if name in vars(base))


def _original(cls: type, name: str) -> Original:
    return Original(definer(cls, name), name)


def runs_own_code(cls: type) -> bool:
    """Whether what `forward` does is what its class was written with."""
    names = [name for name in ("forward", "_apply_instance_norm") if hasattr(cls, name)]
    return all(_original(cls, name).is_in_place() for name in names)


def is_patched(module: nn.Module) -> bool:
    return hasattr(type(module), "_baracuda_patch")


def unpatched_class(module: nn.Module) -> Any:
    return _unpatched(type(module))


def _unpatched(cls: type) -> Any:
    if not (patch := getattr(cls, "_baracuda_patch", None)):
        return cls
    if cls is patch.subclass:
        return patch.cls
    # FSDP and parametrizations derive a class from ours.
    return type(cls.__name__, (*map(_unpatched, cls.__bases__),), {**vars(cls)})


def would_run(module: nn.Module, methods: Methods) -> bool:
    """Whether a call of the module would be the fused `forward` of `methods` and nothing else."""
    if not is_patched(module):
        return False
    patch = type(module)._baracuda_patch  # type: ignore[attr-defined]
    ours = patch.methods is methods and type(module).forward is patch.overrides["forward"]
    return ours and patch.applies("forward") and is_unhooked(module)


def with_body(function: Any, body: Callable[..., Any]) -> Callable[..., Any]:
    """The function's decorators around another body."""
    if not (inner := getattr(function, "__wrapped__", None)):
        return body
    replaced = CellType(with_body(inner, body))
    cells = tuple(replaced if c.cell_contents is inner else c for c in function.__closure__)
    return _copied(function, function.__globals__, cells)


def rebound(function: Any, **names: Any) -> Callable[..., Any]:
    """The function's own code and decorators, with other values for some of its globals. The rest
    are copied, so `names` must cover those that a user might replace."""
    return with_body(function, with_globals(unwrap(function), **names))


def with_globals(function: Any, /, **names: Any) -> Callable[..., Any]:
    scope = {**function.__globals__, **names}
    del scope["__name__"]  # by which torch.compile would look the globals up in the module
    return _copied(function, scope, function.__closure__)


def _copied(function: Any, scope: dict[str, Any], cells: Any) -> Callable[..., Any]:
    # torch.compile counts compilations, and limits them, for each code object.
    copy = FunctionType(function.__code__.replace(), scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Patch:
    """The subclass has the name of `cls`, by which transformers saves, splits and inspects a
    model."""

    def __init__(self, cls: type, methods: Methods) -> None:
        self.cls, self.methods, fused = cls, methods, methods(cls)
        self.originals = {name: _original(cls, name) for name in fused}
        self.overrides = {name: self._override(name, form) for name, form in fused.items()}

        def reduce(module: nn.Module, protocol: int) -> tuple[Any, ...]:
            return _blank, (cls, methods), module.__getstate__()

        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
        own = {"__reduce_ex__": reduce, "_baracuda_patch": self}
        self.subclass = type(cls.__name__, (cls,), {**names, **own, **self.overrides})

    def applies(self, name: str) -> bool:
        return self.originals[name].is_same(getattr(self.cls, name)) and is_unobserved()

    def _override(self, name: str, fused: Callable[..., Any]) -> Callable[..., Any]:
        def method(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            result = fused(module, *args, **kwargs) if self.applies(name) else None
            if result is None:
                if not isinstance(module, self.subclass):  # a wrapper outlived `unpatch`
                    return getattr(self.cls, name)(module, *args, **kwargs)
                return getattr(super(self.subclass, module), name)(*args, **kwargs)
            return None if result is RETURNED_NONE else result

        # transformers reads a model's arguments from the signature of its `forward`.
        own = _copied(method, method.__globals__, method.__closure__)
        vars(own)["stands_for"] = own, self.cls  # with itself, since `wraps` copies attributes
        return update_wrapper(own, getattr(self.cls, name), updated=())


@cache
def patched_class(cls: type, methods: Methods) -> type:
    return _Patch(cls, methods).subclass


def _blank(cls: type, methods: Methods) -> object:
    return object.__new__(patched_class(cls, methods) if runs_own_code(cls) else cls)
