"""Views as JAX's own ops, and the order of axes in which a product reads them without a copy."""

import weakref
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import View
from baracuda_core.catalog.op import Op
from baracuda_core.planning.rearrangement import rearrangement
from baracuda_jax.arrays import spec_of

_ORDERS: dict[int, Shape] = {}  # by the id of a live tracer that is a transpose


def as_jax_ops(base: Any, view: View) -> Any:
    """A view that only reshapes, permutes and broadcasts, in ops that XLA can fuse away."""
    if not (way := rearrangement(spec_of(base), view)):
        return None
    moved = jnp.reshape(base, way.stored).transpose(way.dims)
    if moved.shape != way.shape:
        return jnp.broadcast_to(moved, way.shape)
    if isinstance(moved, jax.core.Tracer) and [*way.dims] != sorted(way.dims):
        _ORDERS[id(moved)] = (*map(way.dims.index, range(view.ndim)),)
        weakref.finalize(moved, _ORDERS.pop, id(moved), None)
    return moved


def orders(op: Op, arrays: Sequence[Any]) -> tuple[Shape | None, ...]:
    """For each operand, None or its axes from the slowest to the fastest. Any order gives the right
    result, and with that of the base, XLA cancels two transposes."""
    found = tuple(_ORDERS.get(id(array)) for array in arrays) if op.family == "gemm" else ()
    return found if any(found) else ()
