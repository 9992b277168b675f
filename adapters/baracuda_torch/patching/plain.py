"""Whether code, modules and tensors are as their library made them.

A fused op stands for them only while they are. That is asked at each call, since replacements,
adapters and hooks may arrive after the patch, and in a form that torch.compile can trace.
"""

import inspect
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules import module as every_module
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from baracuda_torch.traced import TorchTraced

LIBRARIES = ("transformers.", "kernels.")  # whose decorators transformers' layers come with
_PLAIN_TYPES = (Tensor, nn.Parameter)


class Original:
    """A function of a module or a class, known by where its code was compiled from: names can be
    copied, and it may have been replaced before we were imported."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.known: Any = None
        self.is_in_place()

    def is_in_place(self) -> bool:
        found = getattr(self.owner, self.name)
        return self.is_same(found) and (not isinstance(found, nn.Module) or is_unhooked(found))

    def is_same(self, function: Any) -> bool:
        if self.known is not None and function is self.known:
            return True
        if torch.compiler.is_dynamo_compiling() or not self._is_defined_by_owner(function):
            return False
        self.known = function
        return True

    def _is_decorator(self, function: Any) -> bool:
        return str(function.__globals__.get("__name__")).startswith(LIBRARIES)

    def _is_defined_by_owner(self, function: Any) -> bool:
        if isinstance(function, BuiltinFunctionType):
            return function.__name__ == self.name
        if isinstance(function, nn.Module):  # which `kernels` makes of a function that it may swap
            forward = type(function).forward
            held = inspect.getclosurevars(forward).nonlocals
            return self._is_decorator(forward) and self._is_defined_by_owner(held.get("func"))
        while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
            if not self._is_decorator(function):
                return False
            function = function.__wrapped__
        if not isinstance(function, FunctionType):
            return False
        owner, name = self.owner, self.name
        if isinstance(owner, type):
            home, name = owner.__module__, f"{owner.__qualname__}.{name}"
        else:
            home = owner.__name__
        found = function.__globals__.get("__name__", "builtins"), function.__code__.co_qualname
        return found == (home, name)


_CALL = Original(nn.Module, "_wrapped_call_impl")
_LINEAR_FORWARD, _LINEAR = Original(nn.Linear, "forward"), Original(F, "linear")


def _counts_flops() -> bool:
    modes = _get_current_dispatch_mode_stack() if torch._C._len_torch_dispatch_stack() else ()
    return any(type(mode).__module__ == "torch.utils.flop_counter" for mode in modes)


def is_unobserved() -> bool:
    """False where a tracer, or a mode that is not PyTorch's own, expects to see each function."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return False
    if not torch.compiler.is_dynamo_compiling() and _counts_flops():
        return False
    if not torch._C._len_torch_function_stack():
        return True
    modes = torch.overrides._get_current_function_mode_stack()
    return all(type(mode).__module__.startswith("torch.") for mode in modes)


def are_plain(*tensors: Any) -> bool:
    """None counts as plain, and so does a tensor of a region that is being traced."""
    for x in tensors:
        if (
            x is not None
            and type(x) is not TorchTraced
            and not (
                type(x) in _PLAIN_TYPES
                and (x.is_cuda or x.device.type == "cpu")
                and x.layout is torch.strided
                and not x.is_nested
            )
        ):
            return False
    return True


def is_unhooked(module: nn.Module) -> bool:
    """Whether a call of the module is its class's `forward` and nothing else."""
    return _CALL.is_same(type(module).__call__) and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def is_plain_parameter(module: nn.Module, name: str) -> bool:
    """A parametrized one is a property, which runs code each time that it is read."""
    return not hasattr(type(module), name) and are_plain(getattr(module, name))


def is_plain_linear(module: Any) -> bool:
    return (
        isinstance(module, nn.Linear)
        and _LINEAR_FORWARD.is_same(type(module).forward)
        and _LINEAR.is_in_place()
        and is_unhooked(module)
        and is_plain_parameter(module, "weight")
        and is_plain_parameter(module, "bias")
    )
