"""aten's reads and writes by index."""

from collections.abc import Sequence
from math import prod
from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import bool_, int64
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    INPUT,
    decline_if,
    dense,
    filled,
    gradients,
    in_order,
    order_of,
    translates,
    unread,
)


def _index_shape(indices: Sequence[Value]) -> Shape:
    return geometry.broadcast_shapes(**{f"indices[{k}]": x.shape for k, x in enumerate(indices)})


def _without_masks(x: Value, indices: Sequence[Any]) -> list[Any]:
    """A mask stands for the coordinates of its true elements."""
    plain: list[Any] = []
    for index in indices:
        if index is None or index.dtype is not bool_:
            plain.append(index)
            continue
        decline_if(not index.ndim or index.shape != x.shape[len(plain) :][: index.ndim])
        found = x.ops.nonzero(index)
        plain += (found.narrow(1, d, 1).squeeze(1) for d in range(index.ndim))
    return plain


def _indexed_first(x: Value, indices: Sequence[Any]) -> tuple[Value, list[Value], list[int], int]:
    """x with the indexed axes first, their indices, the order of its axes, and where the indices'
    own axes go in a result: in the place of those that they index, if these are neighbours."""
    indices = _without_masks(x, indices)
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
    made = made.permute(*map(order.index, range(x.ndim)))
    return self if out else in_order(made, order_of(self.like().strides))


@translates("index_put_", "_index_put_impl_")
def _index_put_into(ops: Ops, self: Value, unsafe: bool = False, **arguments: Any) -> Any:
    return _index_put(ops, self, **arguments, out=self)


@translates("nonzero")
def _nonzero(ops: Ops, self: Value) -> Value:
    """Each column is dense in aten's."""
    return in_order(ops.nonzero(self), (1, 0))


def _slices(self: Value, dim: int, index: Value) -> list[Value | None]:
    decline_if(not -self.ndim <= dim < self.ndim or index.ndim > 1 or index.dtype is not int64)
    return [*[None] * (dim % self.ndim), index.reshape(index.size)]


@translates("index_fill.int_Scalar", "index_fill.int_Tensor")
def _index_fill(ops: Ops, self: Value, dim: int, index: Value, value: Any, **out: Value) -> Any:
    return _index_put(ops, self, _slices(self, dim, index), filled(self, (), value), False, **out)


@translates("index_fill_.int_Scalar", "index_fill_.int_Tensor")
def _index_fill_into(ops: Ops, self: Value, **given: Any) -> Any:
    return _index_fill(ops, self, **given, out=self)


@translates("masked_scatter_backward")
def _masked_scatter_backward(ops: Ops, grad_output: Value, mask: Value, sizes: list[int]) -> Any:
    return ops.masked_select(grad_output, mask, size=prod(sizes)).reshape(*sizes)


@translates("repeat_interleave.Tensor")
def _repeated_indices(ops: Ops, repeats: Value, output_size: int | None) -> Any:
    return ops.repeat_interleave(repeats, output_size=output_size)


@translates("nonzero_static")
def _nonzero_static(ops: Ops, self: Value, **options: int) -> Any:
    return ops.nonzero(self, **options)


@translates("diagonal_backward")
def _diagonal_backward(ops: Ops, **given: Any) -> Any:
    return ops.diagonal_backward(*given.values())


@translates("unfold_backward")
def _unfold_backward(
    ops: Ops, grad_in: Value, input_sizes: list[int], dim: int, size: int, step: int
) -> Any:
    input = unread(grad_in, *input_sizes)
    return dense(gradients("unfold_copy", grad_in, INPUT, {}, input, dim, size, step)[0])
