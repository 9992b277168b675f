"""aten's copies, fills and pads. Results lie in memory as aten's do: callers take views."""

from collections.abc import Sequence
from typing import Any

import torch

from baracuda_core.base.spec import as_device
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    INPUT,
    decline_if,
    gradients,
    in_order,
    order_of,
    translates,
)
from baracuda_torch.tensors import OUR_DTYPES


def device_of(default: str, options: dict[str, Any]) -> str:
    decline_if(options.get("layout") not in (None, torch.strided) or options.get("pin_memory"))
    device = options.get("device")
    if device is None:
        return default
    decline_if(device.type not in ("cpu", "cuda"))
    is_current = device.type == "cuda" and device.index is None
    return as_device(torch.cuda.current_device() if is_current else device)


def _order(like: Value, memory_format: Any = None, **_: Any) -> Sequence[int]:
    if memory_format in (torch.channels_last, torch.channels_last_3d):
        decline_if(like.ndim != (4 if memory_format is torch.channels_last else 5))
        return 0, *range(2, like.ndim), 1
    return (
        range(like.ndim)
        if memory_format is torch.contiguous_format
        else order_of(like.like().strides)
    )


def _converted(x: Value, dtype: Any, **out: Value) -> Any:
    decline_if(x.dtype.kind == "complex" and dtype.kind != "complex")  # PyTorch warns
    return x.ops.astype(x, dtype, **out)


@translates("clone", "_to_copy", "lift_fresh_copy")
def _copy(ops: Ops, self: Value, dtype: Any = None, **options: Any) -> Value:
    decline_if(device_of(self.device, options) != self.device)
    return in_order(_converted(self, dtype or self.dtype), _order(self, **options))


def _broadcast(src: Value, like: Value) -> Value:
    decline_if(not isinstance(src, Value) or src.ndim > like.ndim or src.device != like.device)
    return src if src.shape == like.shape else src.broadcast_to(like.shape)


@translates("copy")
def _copy_like(ops: Ops, self: Value, src: Value, non_blocking: bool) -> Value:
    return in_order(_converted(_broadcast(src, self), self.dtype), _order(self))


@translates("copy_")
def _copy_into(ops: Ops, self: Value, src: Value, non_blocking: bool) -> Any:
    return _converted(_broadcast(src, self), self.dtype, out=self)


@translates("_foreach_copy_")
def _copy_each(ops: Ops, self: list[Value], src: list[Value], non_blocking: bool) -> None:
    """Only of like shapes, for which the copies are made in order, each by its own call."""
    decline_if(not self or [x.shape for x in self] != [x.shape for x in src])
    for target, source in zip(self, src):
        _copy_into(ops, target, source, non_blocking)


@translates("fill_.Scalar", "fill_.Tensor", "zero_", unread=["value"])
def _fill(ops: Ops, self: Value, value: Any = 0) -> Any:
    return ops.full(self.shape, value, dtype=self.dtype, device=self.device, out=self)


@translates(
    "zeros_like",
    "empty_like",
    "full_like",
    "fill.Scalar",
    "fill.Tensor",
    "zero",
    unread=["fill_value", "value"],
)
def _full_like(
    ops: Ops, self: Value, fill_value: Any = 0, dtype: Any = None, **options: Any
) -> Value:
    value, device = options.get("value", fill_value), device_of(self.device, options)
    made = ops.full(self.shape, value, dtype=dtype or self.dtype, device=device)
    return in_order(made, _order(self, **options))


@translates("ones_like")
def _ones_like(ops: Ops, self: Value, **options: Any) -> Any:
    return _full_like(ops, self, 1, **options)


@translates(
    *("new_zeros", "new_empty", "new_empty_strided", "new_full"),
    *("empty.memory_format", "empty_strided"),
    unread=["fill_value"],
)
def _full(
    ops: Ops,
    size: Sequence[int],
    dtype: Any,
    self: Value | None = None,
    fill_value: Any = 0,
    stride: Sequence[int] | None = None,
    **options: Any,
) -> Value:
    dtype = dtype or (self.dtype if self else OUR_DTYPES[torch.get_default_dtype()])
    device = device_of(self.device if self else "cpu", options)
    made = ops.full(size, fill_value, dtype=dtype, device=device)
    made = in_order(made, order_of(stride) if stride else _order(made, **options))
    decline_if(stride and not made.has_strides((*stride,)))
    return made


@translates("new_ones")
def _new_ones(ops: Ops, **options: Any) -> Any:
    return _full(ops, fill_value=1, **options)


@translates("scalar_tensor", unread=["s"])
def _scalar(ops: Ops, s: Any, **options: Any) -> Any:
    return _full(ops, (), fill_value=s, **options)


@translates("constant_pad_nd")
def _pad(ops: Ops, self: Value, pad: list[int], value: Any) -> Any:
    return ops.pad(self, pad, value=value)


def _edge_padding(stem: str, mode: str) -> None:
    @translates(*(f"{stem}_pad{rank}d" for rank in (1, 2, 3)))
    def forward(ops: Ops, self: Value, padding: list[int]) -> Any:
        return ops.pad(self, padding, mode)

    @translates(*(f"{stem}_pad{rank}d_backward" for rank in (1, 2, 3)))
    def backward(ops: Ops, grad_output: Value, self: Value, padding: list[int]) -> Any:
        return gradients("pad", grad_output, INPUT, {}, self, padding, mode)[0]


_edge_padding("reflection", "reflect")
_edge_padding("replication", "replicate")


@translates("repeat")
def _repeat(ops: Ops, self: Value, repeats: list[int]) -> Any:
    decline_if(len(repeats) < self.ndim)
    return ops.tile(self, repeats)
