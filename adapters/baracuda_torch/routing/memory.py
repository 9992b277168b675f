"""aten's copies, fills and indexing. Results lie in memory as aten's do: callers take views."""

from collections.abc import Sequence
from typing import Any

import torch

from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import as_device
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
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
        return gradients("pad", grad_output, {"input": True}, {}, self, padding, mode)[0]


_edge_padding("reflection", "reflect")
_edge_padding("replication", "replicate")


@translates("repeat")
def _repeat(ops: Ops, self: Value, repeats: list[int]) -> Any:
    decline_if(len(repeats) < self.ndim)
    return ops.tile(self, repeats)


def _index_shape(indices: Sequence[Value]) -> Shape:
    return geometry.broadcast_shapes(**{f"indices[{k}]": x.shape for k, x in enumerate(indices)})


def _indexed_first(x: Value, indices: Sequence[Any]) -> tuple[Value, list[Value], list[int], int]:
    """x with the indexed axes first, their indices, the order of its axes, and where the indices'
    own axes go in a result: in the place of those that they index, if these are neighbours."""
    axes = [d for d, index in enumerate(indices) if index is not None]
    given = [indices[d] for d in axes]
    decline_if(not axes or len(indices) > x.ndim or any(i.device != x.device for i in given))
    decline_if(any(i.dtype.name not in ("int32", "int64") for i in given))
    order = axes + [d for d in range(x.ndim) if d not in axes]
    return x.permute(*order), given, order, axes[0] * (axes[-1] - axes[0] < len(axes))


@translates("index.Tensor", "_unsafe_index.Tensor")
def _index(ops: Ops, self: Value, indices: list[Value | None]) -> Any:
    x, given, order, place = _indexed_first(self, indices)
    if len(given) == 1:  # which fuses
        (index,), dim = given, order[0]
        index = ops.map("i + n if i < 0 else i", index.dtype, i=index, n=self.shape[dim])
        taken = ops.index_select(self, dim, index.reshape(index.size))
        return taken.reshape(*geometry.replaced(self.shape, dim, *index.shape))
    shape = _index_shape(given)
    taken = ops.gather_nd(x, ops.stack([index.broadcast_to(shape) for index in given], -1))
    own, rest = range(len(shape)), range(len(shape), taken.ndim)
    return ops.contiguous(taken.permute(*rest[:place], *own, *rest[place:]))


@translates("index_put", "_unsafe_index_put")
def _index_put(
    ops: Ops, self: Value, indices: Any, values: Value, accumulate: bool, **out: Value
) -> Any:
    if all(index is not None for index in indices):
        return ops.index_put(self, indices, values, accumulate, **out)
    x, given, order, place = _indexed_first(self, indices)
    count = len(_index_shape(given))
    rank = x.ndim - len(given) + count
    decline_if(values.ndim > rank)
    values = values.reshape(*(1,) * (rank - values.ndim), *values.shape)
    values = values.permute(
        *range(place, place + count), *range(place), *range(place + count, rank)
    )
    made = ops.index_put(x, given, values, accumulate, out=x if out else None)
    return self if out else made.permute(*map(order.index, range(x.ndim)))


@translates("index_put_", "_index_put_impl_")
def _index_put_into(ops: Ops, self: Value, unsafe: bool = False, **arguments: Any) -> Any:
    return _index_put(ops, self, **arguments, out=self)


@translates("nonzero")
def _nonzero(ops: Ops, self: Value) -> Value:
    """Each column is dense in aten's."""
    return in_order(ops.nonzero(self), (1, 0))


@translates("_foreach_norm.Scalar")
def _norms(ops: Ops, self: list[Value], ord: float, dtype: Any) -> list[Any]:
    return [ops.linalg_vector_norm(x, ord, dtype=dtype) for x in self]
