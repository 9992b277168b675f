"""A module is patched by giving it a subclass of its class, so that no other model changes."""

from collections.abc import Callable
from functools import cache, update_wrapper
from types import CellType, FunctionType
from typing import Any, NamedTuple

from torch import Tensor, nn

# The class to be patched -> the methods that its subclass overrides.
Methods = Callable[[Any], dict[str, Any]]


class Replacement(NamedTuple):
    op: str
    methods: Methods


def definer(cls: type) -> type:
    """The class whose `forward` this one runs."""
    return next(base for base in cls.__mro__ if "forward" in vars(base))


def is_patched(module: nn.Module) -> bool:
    return hasattr(type(module), "_baracuda_patched")


def is_unhooked(module: nn.Module) -> bool:
    """Whether a call of the module is its class's `forward` and nothing else."""
    forward_hooks = module._forward_hooks or module._forward_pre_hooks
    backward_hooks = module._backward_hooks or module._backward_pre_hooks
    return not (forward_hooks or backward_hooks or "forward" in module.__dict__)


def is_plain_linear(module: Any) -> bool:
    if not isinstance(module, nn.Linear) or type(module).forward is not nn.Linear.forward:
        return False
    return is_unhooked(module) and type(module.weight) in (nn.Parameter, Tensor)


def rebound(function: Any, **names: Any) -> Callable[..., Any]:
    """The function's own code and decorators, with other values for some of its globals."""
    scope, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        replaced = CellType(rebound(inner, **names))
        cells = tuple(replaced if cell.cell_contents is inner else cell for cell in cells)
    else:
        scope = {**scope, **names}
        del scope["__name__"]  # by which torch.compile would look the globals up in the module
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return with_signature(function, copy) if inner else copy


def with_signature(original: Callable[..., Any], forward: Callable[..., Any]) -> Callable[..., Any]:
    """transformers reads a model's arguments from the signature of its `forward`."""
    return update_wrapper(forward, original, updated=())


def _blank(cls: type, methods: Methods) -> object:
    return object.__new__(patched_class(cls, methods))


@cache
def patched_class(cls: type, methods: Methods) -> type:
    """It has the name of `cls`, by which transformers saves, splits and inspects a model."""

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (cls, methods), self.__getstate__()

    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    own = {"__reduce_ex__": reduce, "_baracuda_patched": True}
    return type(cls.__name__, (cls,), {**names, **own, **methods(cls)})
