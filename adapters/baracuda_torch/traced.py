"""What a fused function sees in the place of a torch.Tensor."""

from functools import partialmethod
from typing import Any

import torch

from baracuda_core.api.methods import sizes
from baracuda_core.api.traced import Traced, op_named
from baracuda_core.api.users_line import users_line
from baracuda_core.base.errors import ArgumentTypeError, UnsupportedError
from baracuda_core.base.spec import as_device
from baracuda_core.base.trees import leaves
from baracuda_torch.tensors import TORCH_DTYPES

# Where PyTorch defines its functions of tensors.
TORCH_MODULES = ("torch", "torch.functional", "torch.nn.functional", "torch._C._nn")
_LEGACY = ("size_average", "reduce", "_stacklevel")


class TorchTraced(Traced):
    __slots__ = ()
    numpy_like = False

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self.value.shape)

    @property
    def dtype(self) -> Any:
        return TORCH_DTYPES[self.value.dtype]

    @property
    def device(self) -> Any:
        return torch.device(self.value.device)

    @property
    def is_cuda(self) -> bool:
        return self.value.device != "cpu"

    @property
    def size(self) -> Any:
        return lambda dim=None: self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return self.value.size

    def dim(self) -> int:
        return self.ndim

    def is_floating_point(self) -> bool:
        return self.value.dtype.kind == "float"

    def to(self, *targets: Any, dtype: Any = None, device: Any = None) -> Any:
        for target in targets:
            if isinstance(target, torch.Tensor | Traced):
                dtype, device = target.dtype, self.device if target.is_meta else target.device
            elif isinstance(target, torch.device) or str(target).startswith(("cpu", "cuda")):
                device = target
            else:
                dtype = target
        if device is not None and as_device(device) != self.value.device:
            raise UnsupportedError(f"{users_line()}: a fused function moves nothing to {device}")
        return self if dtype is None else super().to(dtype)

    def expand(self, *size: Any) -> Any:
        return self.broadcast_to(sizes(size))

    def expand_as(self, other: Any) -> Any:
        return self.broadcast_to(other.shape)

    def reshape_as(self, other: Any) -> Any:
        return self.reshape(other.shape)

    def repeat(self, *counts: Any) -> Any:
        return self.apply("tile", self, sizes(counts))

    def flip(self, *dims: Any, **named: Any) -> Any:
        return self.apply("flip", self, *([sizes(dims)] if dims else []), **named)

    def new_full(self, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
        like = {"dtype": dtype or self.dtype, "device": device or self.device}
        return self.apply("full", size, fill_value, **like)

    new_zeros, new_ones = (
        partialmethod(new_full, fill_value=0),
        partialmethod(new_full, fill_value=1),
    )

    def t(self) -> Any:
        return self.T

    def where(self, condition: Any, other: Any) -> Any:
        return self.apply("where", condition, self, other)

    def copy_(self, source: Any) -> Any:
        source = self.trace.traced(source).broadcast_to(self.shape)
        return self.apply("astype", source, self.dtype, out=self)

    is_meta, type, type_as, view, view_as = False, to, to, Traced.reshape, reshape_as

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """One of PyTorch's functions stands for our op of its name, which has its parameters."""
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        x = next(x for x in leaves([args, [*kwargs.values()]]) if isinstance(x, Traced))
        is_method = getattr(torch.Tensor, name, None) is function
        if is_method and not isinstance(args[0], Traced):  # of a closed-over tensor
            made = getattr(own := x.trace.traced(args[0]), name)(*args[1:], **kwargs)
            return args[0] if made is own and name.endswith("_") else made
        op = op_named(name)
        if op and ("torch." in str(op.entry.reference) or op.entry.opinfo):
            unused = [k for k in _LEGACY if kwargs.get(k) is None or k.startswith("_")]
            return x.apply(name, *args, **{k: v for k, v in kwargs.items() if k not in unused})
        if args and isinstance(args[0], Traced) and hasattr(TorchTraced, name):
            return getattr(args[0], name)(*args[1:], **kwargs)
        raise ArgumentTypeError(f"{users_line()}: {name} cannot be fused; use Baracuda's ops")
