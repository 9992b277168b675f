"""aten's embeddings. Of what a bag's forward op saves, ours read only the places of maxima."""

from typing import Any

from baracuda_core.base.dtypes import int64
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    decline_if,
    dense,
    filled,
    gradients,
    translates,
    unread,
)

_MODES = ("sum", "mean", "max")  # by aten's number


@translates("embedding")
def _embedding(ops: Ops, weight: Value, indices: Value, **_: Any) -> Any:
    return ops.embedding(indices, weight)


@translates("embedding_dense_backward")
def _embedding_backward(
    ops: Ops,
    grad_output: Value,
    indices: Value,
    num_weights: int,
    padding_idx: int,
    **options: bool,
) -> Any:
    weight = unread(grad_output, num_weights, grad_output.shape[-1])
    arguments = indices, weight, None if padding_idx < 0 else padding_idx
    return gradients("embedding", grad_output, {"weight": True}, {}, *arguments, **options)[0]


def _bag_options(mode: int, padding_idx: int, **options: Any) -> dict[str, Any]:
    return {
        **options,
        "mode": _MODES[mode],
        "padding_idx": None if padding_idx < 0 else padding_idx,
    }


def _first_maxima(ops: Ops, maxima: Value, rows: Value, bags: Value, indices: Value) -> Any:
    """The index that gave each. `bags` is past the last bag for an index that is in none."""
    count, width = maxima.shape
    places = ops.arange(indices.size, dtype=indices.dtype, device=indices.device).unsqueeze(1)
    best = ops.index_select(ops.pad(maxima, (0, 0, 0, 1)), 0, bags)
    values = {"x": rows, "best": best, "i": places, "n": indices.size}
    places = ops.map("i if x == best or isnan(x) else n", indices.dtype, **values)
    none = filled(indices, (count + 1, width), indices.size)
    targets = bags.to(int64).unsqueeze(1).broadcast_to(rows.shape)
    first = ops.scatter_reduce(none, 0, targets, places, "amin").narrow(0, 0, count)
    return ops.take(ops.pad(indices, (0, 1), value=-(indices.device != "cpu")), first.to(int64))


@translates("_embedding_bag", "_embedding_bag_forward_only")
def _bag(
    ops: Ops, weight: Value, indices: Value, offsets: Value, sparse: bool, **given: Any
) -> Any:
    """Then each index's bag, each bag's size and the maxima's indices, for the backward op."""
    decline_if(indices.ndim != 1 or indices.dtype is not offsets.dtype)
    output = ops.embedding_bag(indices, weight, offsets, **_bag_options(**given))
    count, mode, padding = output.shape[0], _MODES[given["mode"]], given["padding_idx"]
    decline_if(not count)
    places = ops.arange(indices.size, dtype=indices.dtype, device=indices.device)
    bags = (ops.searchsorted(offsets, places, right=True) - 1).to(indices.dtype)
    counted = ops.where(ops.eq(indices, padding), count, bags)
    sizes = ops.bincount(counted, size=count).to(indices.dtype)
    if mode == "max":
        maxima = _first_maxima(ops, output, ops.embedding(indices, weight), counted, indices)
    else:
        maxima = filled(indices, [count if weight.device == "cpu" else 0])
    if weight.device != "cpu":
        sizes = ops.pad(sizes, (0, offsets.size - count))
    elif mode == "sum" and padding < 0 and weight.dtype.itemsize <= 4 and weight.strides[1] == 1:
        bags = filled(indices, [0])  # which the CPU's backward op then makes
    return output, bags, sizes, maxima


def _bag_gradient(name: str, grad: Value, indices: Value, offsets: Value, **given: Any) -> Any:
    options = _bag_options(include_last_offset=offsets.size > grad.shape[0], **given)
    return gradients("embedding_bag", grad, {name: True}, {}, indices, offsets=offsets, **options)[
        0
    ]


@translates("_embedding_bag_backward")
def _bag_backward(
    ops: Ops,
    grad: Value,
    offset2bag: Value,
    bag_size: Value,
    maximum_indices: Value,
    num_weights: int,
    sparse: bool,
    **given: Any,
) -> Any:
    decline_if(sparse or given["scale_grad_by_freq"])
    weight = unread(grad, num_weights, grad.shape[1])
    if _MODES[given["mode"]] != "max":
        return _bag_gradient("weight", grad, weight=weight, **given)
    is_empty = ops.eq(bag_size.narrow(0, 0, grad.shape[0]).unsqueeze(1), 0)
    rows, terms = (ops.masked_fill(x, is_empty, 0) for x in (maximum_indices.to(int64), grad))
    return dense(ops.scatter_add(weight, 0, rows, terms))


@translates("_embedding_bag_per_sample_weights_backward")
def _bag_weights_backward(ops: Ops, grad: Value, offset2bag: Value, **given: Any) -> Any:
    weights = unread(grad, given["indices"].size)
    return _bag_gradient("per_sample_weights", grad, per_sample_weights=weights, **given)
