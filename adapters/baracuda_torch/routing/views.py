"""aten's views, which a compiled graph holds among its other ops, and their gradients."""

from math import prod
from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import INPUT, decline_if, dense, gradients, translates, unread


@translates("alias", "detach", "lift_fresh")
def _same(ops: Ops, self: Value) -> Value:
    return self


@translates("sym_size.int")
def _size(ops: Ops, self: Value, dim: int) -> int:
    return self.shape[dim]


@translates("sym_numel")
def _numel(ops: Ops, self: Value) -> int:
    return self.size


@translates("view", "_unsafe_view")
def _view(ops: Ops, self: Value, size: list[int]) -> Any:
    return ops.reshape(self, size)


@translates("t")
def _t(ops: Ops, self: Value) -> Value:
    decline_if(self.ndim > 2)
    return self.mT if self.ndim == 2 else self


@translates("transpose.int")
def _transpose(ops: Ops, self: Value, dim0: int, dim1: int) -> Any:
    return ops.transpose(self, dim0, dim1)


@translates("permute")
def _permute(ops: Ops, self: Value, dims: list[int]) -> Any:
    return ops.permute(self, dims)


@translates("expand")
def _expand(ops: Ops, self: Value, size: list[int], implicit: bool) -> Value:
    own = (1,) * (len(size) - self.ndim) + self.shape
    return self.broadcast_to(tuple(old if new == -1 else new for old, new in zip(own, size)))


@translates("unsqueeze")
def _unsqueeze(ops: Ops, self: Value, dim: int) -> Any:
    return ops.unsqueeze(self, dim)


@translates("squeeze", "squeeze.dim", "squeeze.dims")
def _squeeze(ops: Ops, self: Value, dim: Any = None) -> Any:
    return self if dim == [] else ops.squeeze(self, dim)


@translates("diagonal")
def _diagonal(ops: Ops, self: Value, offset: int, dim1: int, dim2: int) -> Any:
    return ops.diagonal(self, offset, dim1, dim2)


@translates("split.Tensor", "unsafe_split.Tensor")
def _split(ops: Ops, self: Value, split_size: int, dim: int) -> Any:
    return ops.split(self, split_size, dim)


@translates("split_with_sizes", "unsafe_split_with_sizes")
def _split_with_sizes(ops: Ops, self: Value, split_sizes: list[int], dim: int) -> Any:
    return ops.split(self, split_sizes, dim)


@translates("select.int")
def _select(ops: Ops, self: Value, dim: int, index: int) -> Any:
    return ops.select(self, dim, index)


@translates("unbind.int")
def _unbind(ops: Ops, self: Value, dim: int) -> list[Value]:
    return [*ops.unbind(self, dim)]


@translates("slice.Tensor")
def _slice(ops: Ops, self: Value, dim: int, start: Any, end: Any, step: int) -> Any:
    return ops.slice(self, dim, start, end, step)


@translates("as_strided")
def _as_strided(
    ops: Ops, self: Value, size: list[int], stride: list[int], storage_offset: int | None
) -> Value:
    """Only where it changes strides that address nothing, as a pool does for channels-last."""
    decline_if(storage_offset is not None or (*size,) != self.shape or not prod(size))
    decline_if(not (self.is_contiguous and self.has_strides((*stride,))))
    return self


def _backward(name: str) -> None:
    @translates(f"{name}_backward")
    def backward(ops: Ops, grad_output: Value, input_sizes: list[int], **where: int) -> Value:
        input = unread(grad_output, *input_sizes)
        return dense(gradients(name, grad_output, INPUT, {}, input, **where)[0])


_backward("slice")
_backward("select")


@translates("slice_scatter")
def _slice_scatter(
    ops: Ops, self: Value, src: Value, dim: int, start: Any, end: Any, step: int
) -> Any:
    """Pieces side by side fuse with what makes them."""
    size, src = self.shape[dim], src.to(self.dtype)
    first = min(range(size)[start:end:step].start, size)
    if step > 1:
        return ops.slice_scatter(self, src, dim, start, end, step)
    stop = first + src.shape[dim]
    decline_if(src.shape[dim] != len(range(size)[start:end]))
    pieces = self.narrow(dim, 0, first), src, self.narrow(dim, stop, size - stop)
    return ops.cat([piece for piece in pieces if piece.shape[dim]] or [self], dim)


@translates("select_scatter")
def _select_scatter(ops: Ops, self: Value, src: Value, dim: int, index: int) -> Any:
    decline_if(not -self.shape[dim] <= index < self.shape[dim])
    index %= self.shape[dim]
    return _slice_scatter(ops, self, src.unsqueeze(dim), dim, index, index + 1, 1)
