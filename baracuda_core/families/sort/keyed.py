"""Ordering one tensor by others: lexsort and sort_key_val."""

from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def lexsort(ops: Ops, keys: list[Value] | Value, axis: int) -> Any:
    """A stable sort by each key in turn, from the least significant on."""
    if isinstance(keys, Value):
        checks.min_rank(1, keys=keys)
        if keys.shape[0] == 0:
            raise checks.bad_shape("keys", keys, "hold at least one key")
        keys = [ops.select(keys, 0, k) for k in range(keys.shape[0])]
    geometry.axis(axis, keys[0].ndim)
    order = None
    for key in keys:
        checks.shape(keys[0].shape, keys=key)
        for part in (ops.imag(key), ops.real(key)) if key.dtype.kind == "complex" else (key,):
            moves = ops.argsort(ops.gather(part, axis, order) if order else part, axis)
            order = ops.gather(order, axis, moves) if order else moves
    return order


def sort_key_val(ops: Ops, keys: Value, values: Value, dimension: int) -> tuple[Any, Any, Any]:
    checks.min_rank(1, keys=keys)
    checks.shape(keys.shape, values=values)
    axis = geometry.axis(dimension, keys.ndim)
    if keys.dtype.kind == "complex":
        order = lexsort(ops, [keys], axis)
        ordered = ops.gather(keys, axis, order)
    else:
        ordered, order = ops.sort(keys, axis)
    return ordered, ops.gather(values, axis, order), order


def gradient(
    ops: Ops,
    needs: frozenset[str],
    grad: Value,
    grad_sorted_values: Value,
    order: Value,
    dimension: int,
) -> dict[str, Value]:
    grads = {"keys": grad, "values": grad_sorted_values}
    return {name: ops.unsort(grads[name], order, order.shape, dimension) for name in needs}
