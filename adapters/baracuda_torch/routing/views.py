"""aten's views, which a compiled graph holds among its other ops, and their gradients."""

from math import prod
from typing import Any

from baracuda_core.base.geometry import replaced
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import decline_if, translates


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
def _select(ops: Ops, self: Value, dim: int, index: int) -> Value:
    return self.narrow(dim, index, 1).squeeze(dim)


@translates("unbind.int")
def _unbind(ops: Ops, self: Value, dim: int) -> list[Value]:
    return [_select(ops, self, dim, i) for i in range(self.shape[dim])]


def _padded(x: Value, dim: int, before: int, after: int) -> Value:
    widths = (0, 0) * (x.ndim - 1 - dim % x.ndim) + (before, after)
    made: Value = x.ops.pad(x, widths) if before or after else x
    return made


@translates("slice.Tensor")
def _slice(ops: Ops, self: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    """Every step-th element is one column of a matrix."""
    dim, taken = dim % self.ndim, range(self.shape[dim])[start:end:step]
    if step == 1 or len(taken) < 2:
        return self.narrow(dim, min(taken.start, self.shape[dim]), len(taken))
    first = min(taken.start, self.shape[dim] - len(taken) * step)
    decline_if(first < 0)
    rows = self.narrow(dim, first, len(taken) * step)
    matrix = rows.reshape(*replaced(self.shape, dim, len(taken), step))
    column: Value = _select(ops, matrix, dim + 1, taken.start - first)
    return column


@translates("as_strided")
def _as_strided(
    ops: Ops, self: Value, size: list[int], stride: list[int], storage_offset: int | None
) -> Value:
    """Only where it changes strides that address nothing, as a pool does for channels-last."""
    decline_if(storage_offset is not None or (*size,) != self.shape or not prod(size))
    decline_if(not (self.is_contiguous and self.has_strides((*stride,))))
    return self


@translates("slice_backward")
def _slice_backward(
    ops: Ops, grad_output: Value, input_sizes: list[int], dim: int, start: int, end: int, step: int
) -> Value:
    x, dim, size = grad_output, dim % len(input_sizes), input_sizes[dim]
    first = min(range(size)[start:end:step].start, size)
    if step > 1:
        spread = _padded(x.unsqueeze(dim + 1), dim + 1, 0, step - 1)
        x = spread.reshape(*replaced(x.shape, dim, x.shape[dim] * step))
        x = x.narrow(dim, 0, min(x.shape[dim], size - first))
    dense: Value = ops.contiguous(_padded(x, dim, first, size - first - x.shape[dim]))
    return dense


@translates("select_backward")
def _select_backward(
    ops: Ops, grad_output: Value, input_sizes: list[int], dim: int, index: int
) -> Any:
    index %= input_sizes[dim]
    return _slice_backward(ops, grad_output.unsqueeze(dim), input_sizes, dim, index, index + 1, 1)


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
