"""Logits that are computed when they are first used.

They are a tensor from the start, with its shape, dtype and place in the autograd graph, so that
accelerate, DDP and FSDP can convert, copy and hook them without their values.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

import baracuda_torch as bt
from baracuda_core.errors import BaracudaError
from baracuda_torch.patching.classes import uncast

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size


class StaleLogitsError(BaracudaError, RuntimeError):
    """What the logits were to be computed from has changed."""


def _checksums(operands: Sequence[Tensor | None]) -> list[Tensor]:
    """The sum of each row's bits. Fused optimizers, graph replays and edits of `.data` move no
    version counter."""
    present = [x.detach() for x in operands if x is not None]
    return [bt.sum(x.view(_INTEGERS[x.element_size()]), -1) for x in present]


def cast_alike(hidden: Tensor, *parameters: Any) -> list[Any]:
    """To the dtype of `hidden`, which autocast chose in the forward pass."""
    return [hidden, *(x if x is None else x.to(hidden.dtype) for x in parameters)]


def _linear(*operands: Any) -> Any:
    with uncast(operands[0]):
        return bt.linear(*cast_alike(*operands))


def _verified_linear(operands: list[Any], checksums: list[Tensor]) -> Any:
    if all(x is None or x.untyped_storage().nbytes() or not x.numel() for x in operands):
        pairs = zip(_checksums(operands), checksums)
        changed = torch.stack([(now != then).any() for now, then in pairs]).any()
        if changed.is_cuda and torch.cuda.is_current_stream_capturing():  # nothing can be read
            return _linear(*operands).masked_fill_(changed, torch.nan)
        if not changed:
            return _linear(*operands)
    raise StaleLogitsError(
        "the logits of a patched model are computed at their first use, but lm_head's parameters "
        "or input have changed since the forward pass. Use them, or call `output.logits.detach()`, "
        "before the optimizer's step"
    )


def _from_values(name: str) -> Callable[..., Any]:
    """For a method that reads a tensor's memory without passing through the dispatcher."""

    def method(self: "LazyLogits", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.detach().requires_grad_(self.requires_grad), name)(*args, **kwargs)

    return method


class LazyLogits(Tensor):
    """Every op on it, and every view of it, gives an ordinary tensor."""

    _compute: Callable[[], Tensor] | None
    _computed: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    __dlpack_c_exchange_api__ = None  # type: ignore[assignment]

    @staticmethod
    def of(shape: Any, dtype: torch.dtype, device: Any, compute: Callable[[], Tensor]) -> Tensor:
        lazy = Tensor._make_wrapper_subclass(LazyLogits, shape, dtype=dtype, device=device)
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
        """With its inverse, this lets a compiled function take the logits as an argument."""
        return ["_value"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], _: None, shape: Any, strides: Any) -> Tensor:
        value = inner["_value"]
        options = {"dtype": value.dtype, "device": value.device}
        made = Tensor._make_wrapper_subclass(LazyLogits, shape, strides, **options)
        made._compute, made._computed = None, value
        return made

    def float(self, **options: Any) -> Tensor:
        return self.to(torch.float32, **options)

    def to(self, *args: Any, **kwargs: Any) -> Tensor:
        dtype = args[0] if len(args) == 1 and not kwargs else None
        if self._compute and isinstance(dtype, torch.dtype) and dtype.is_floating_point:
            return self if dtype == self.dtype else _Convert.apply(self, dtype)  # type: ignore[no-any-return,no-untyped-call]
        return super().to(*args, **kwargs)

    def clone(self, **options: Any) -> Tensor:
        """DDP clones outputs within an autograd function, where forward mode is off. Any other
        clone is a use."""
        if self._compute and not options and not torch._C._is_fwd_grad_enabled():
            if not torch.is_inference_mode_enabled():
                return _Convert.apply(self, self.dtype)  # type: ignore[no-any-return,no-untyped-call]
        return super().clone(**options)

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
    __repr__ = _from_values("__repr__")


class _Convert(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lazy: LazyLogits, dtype: torch.dtype) -> Tensor:
        ctx.set_materialize_grads(False)
        compute: Any = lazy._compute
        return LazyLogits.of(lazy.shape, dtype, lazy.device, lambda: compute().to(dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        return grad, None


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compute: Any, hidden: Tensor, weight: Tensor, bias: Any) -> Tensor:
        ctx.set_materialize_grads(False)  # DDP passes through here when the logits go unused
        ctx.save_for_backward(hidden, weight)
        shape = (*hidden.shape[:-1], len(weight))
        return LazyLogits.of(shape, hidden.dtype, hidden.device, compute)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None, None, None
        (hidden, weight), (_, *needs) = ctx.saved_tensors, ctx.needs_input_grad
        rows = grad.flatten(0, -2)
        return (
            None,
            _linear(grad, weight.T) if needs[0] else None,
            _linear(rows.T, hidden.flatten(0, -2).T) if needs[1] else None,
            bt.sum(rows, 0) if needs[2] else None,
        )


class Projection:
    """A call of a model's head that has not been made. torch.compile can trace it."""

    def __init__(self, hidden: Tensor, head: nn.Linear) -> None:
        self.operands: tuple[Tensor, Tensor, Any] = hidden, head.weight, head.bias
        self.dtype, self.records = hidden.dtype, torch.is_grad_enabled()
        self.is_sharded = getattr(head, "_is_fsdp_managed_module", False)

    def freeze(self, awaits_float: bool) -> None:
        """Notes what the logits are made from. `awaits_float` says that accelerate's mixed
        precision is about to walk the output and call `float`."""
        self.kept = list(self.operands)
        if self.is_sharded:  # FSDP frees the gathered parameters
            self.kept[1:] = [x if x is None else x.detach().clone() for x in self.operands[1:]]
        self.checksums, self.awaits_float = _checksums(self.kept), awaits_float

    def float(self) -> "Projection":
        self.dtype, self.awaits_float = torch.float32, False
        return self

    def logits(self) -> Any:
        if torch.compiler.is_dynamo_compiling():
            with torch.set_grad_enabled(self.records):
                return _linear(*self.operands).to(self.dtype)
        values = [x if x is None else x.detach() for x in self.kept]
        compute = partial(_verified_linear, values, self.checksums)
        with torch.inference_mode(False), torch.set_grad_enabled(self.records):
            return _Project.apply(compute, *self.operands).to(self.dtype)  # type: ignore[no-untyped-call]
