"""PyTorch's tensors and dtypes, in the core's terms."""

from typing import Any

import torch

from baracuda_core.base import dtypes, errors
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec

TORCH_DTYPES: dict[DType, torch.dtype] = {d: getattr(torch, d.numpy_name) for d in dtypes.ALL}
OUR_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def spec_of(tensor: Any) -> Spec:
    """Of a real, fake or meta tensor. Sizes may be symbolic."""
    if not isinstance(tensor, torch.Tensor):
        raise ArgumentTypeError(
            f"a {type(tensor).__name__} is not a torch.Tensor; use baracuda_core"
        )
    if tensor.layout is not torch.strided or tensor.dtype not in OUR_DTYPES:
        raise ArgumentTypeError(f"{tensor.layout} {tensor.dtype} is not supported; convert it")
    device = f"cuda:{tensor.get_device()}" if tensor.is_cuda else "cpu"
    return Spec(tensor.shape, OUR_DTYPES[tensor.dtype], tensor.stride(), device)


def is_distributed(tensor: Any) -> bool:
    """Whether it is a DTensor, whose module takes too long to import."""
    return hasattr(type(tensor), "device_mesh")


def needs_gradient(tensor: Any) -> bool:
    """A tensor under vmap does not report what the one inside it needs."""
    while isinstance(tensor, torch.Tensor) and not tensor.requires_grad:
        if not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return False
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return isinstance(tensor, torch.Tensor)


def empty(spec: Spec, device: Any = None) -> torch.Tensor:
    dtype = TORCH_DTYPES[spec.dtype]
    return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=device or spec.device)


class OutOfMemoryError(errors.OutOfMemoryError, torch.OutOfMemoryError):
    """A MemoryError, which code that waits for PyTorch's own error catches too."""


def raise_if_out_of_memory(op: str, error: BaseException) -> None:
    # PyTorch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        raise OutOfMemoryError(f"{op}: {error}") from None
