"""A tensor whose values are computed when they are first used.

It has its shape, dtype and place in the autograd graph from the start, so that accelerate, DDP and
FSDP can convert, copy and hook it without its values.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


def _from_values(name: str) -> Callable[..., Any]:
    """For a method that reads a tensor's memory without passing through the dispatcher."""

    def method(self: "LazyTensor", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.detach().requires_grad_(self.requires_grad), name)(*args, **kwargs)

    return method


class LazyTensor(Tensor):
    """Every op on it, and every view of it, gives an ordinary tensor."""

    _compute: Callable[[], Tensor] | None
    _computed: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __dlpack_c_exchange_api__ = None

    @staticmethod
    def of(shape: Any, dtype: torch.dtype, device: Any, compute: Callable[[], Tensor]) -> Tensor:
        lazy = Tensor._make_wrapper_subclass(LazyTensor, shape, dtype=dtype, device=device)
        torch._C._set_throw_on_mutable_data_ptr(lazy)  # for extensions, in the place of null
        lazy._compute = compute
        return lazy

    @property
    def _value(self) -> Tensor:
        if self._compute:
            with torch.inference_mode(False), torch.no_grad():
                self._computed = self._compute()
            self._compute = None
        return self._computed

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values, named = tree_map_only(cls, lambda x: x._value, (args, kwargs or {}))
        result = func(*values, **named)
        if torch.Tag.inplace_view in func.tags and isinstance(args[0], cls):
            with torch._C._DisableTorchDispatch():
                args[0].as_strided_(result.shape, result.stride(), result.storage_offset())
        return result

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        """With its inverse, this lets a compiled function take it as an argument."""
        return ["_value"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], _: None, shape: Any, strides: Any) -> Tensor:
        value = inner["_value"]
        options: dict[str, Any] = {"dtype": value.dtype, "device": value.device}
        made = Tensor._make_wrapper_subclass(LazyTensor, shape, strides, **options)
        made._compute, made._computed = None, value
        return made

    def float(self, **options: Any) -> Tensor:
        return self.to(torch.float32, **options)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        dtype = args[0] if len(args) == 1 and not kwargs else None
        if self._compute and isinstance(dtype, torch.dtype) and dtype.is_floating_point:
            return self if dtype == self.dtype else _Convert.apply(self, dtype)  # type: ignore[no-untyped-call]
        return super().to(*args, **kwargs)

    def clone(self, **options: Any) -> Tensor:
        """DDP clones outputs within an autograd function, where forward mode is off. Any other
        clone is a use."""
        in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        if self._compute and in_function and not options:
            return _Convert.apply(self, self.dtype)  # type: ignore[no-any-return,no-untyped-call]
        return super().clone(**options)

    def contiguous(self, **options: Any) -> Tensor:  # type: ignore[override]
        """Which is what is called before an extension is handed the memory."""
        return self.view_as(self).contiguous(**options)

    def untyped_storage(self) -> Any:
        return self._value.untyped_storage()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        plain = self.detach().requires_grad_(self.requires_grad)
        return deepcopy(plain if self.is_leaf else self.view_as(self), memo)

    data_ptr = _from_values("data_ptr")
    numpy = _from_values("numpy")
    tolist = _from_values("tolist")
    __dlpack__ = _from_values("__dlpack__")
    __reduce_ex__ = _from_values("__reduce_ex__")
    __repr__ = _from_values("__repr__")  # type: ignore[assignment]


class _Convert(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lazy: LazyTensor, dtype: torch.dtype) -> Tensor:
        ctx.set_materialize_grads(False)
        compute: Any = lazy._compute
        return LazyTensor.of(lazy.shape, dtype, lazy.device, lambda: compute().to(dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        return grad, None
