"""jax.vmap: one call where the op has a batch axis, else its composite, else a loop."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.batching import primitive_batchers

from baracuda_core.base.errors import UnsupportedError
from baracuda_core.planning import batching
from baracuda_jax.call import Call
from baracuda_jax.primitive import PRIMITIVE, bind


@lru_cache(maxsize=4096)
def _loop(call: Call, mapped: tuple[bool, ...]) -> Any:
    def each(*arrays: Any) -> Any:
        def one(examples: dict[int, Any]) -> list[Any]:
            return bind(call, [examples.get(i, array) for i, array in enumerate(arrays)])

        return jax.lax.map(one, {i: array for i, array in enumerate(arrays) if mapped[i]})

    return jax.jit(each)


def _mapped_call(call: Call, arrays: Sequence[Any], mapped: Sequence[bool]) -> Any:
    op, ops, count = call.op, call.front.namespace(call.prefer), arrays[mapped.index(True)].shape[0]
    values = call.arguments([*map(ops.wrap, arrays)])
    if (made := batching.in_one_call(ops, op, values, mapped, count, call.saved)) is not None:
        return [value.data for value in made]
    if op.entry.composite:
        with suppress(UnsupportedError):
            return jax.vmap(call.by_composite, tuple(0 if m else None for m in mapped))(*arrays)
    call, operands, sources = call.without_numbers(arrays)
    return _loop(call, tuple(i is not None and mapped[i] for i in sources))(*operands)


def _rule(arrays: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[Any, Any]:
    leading = [a if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in zip(arrays, axes)]
    made = _mapped_call(call, leading, [axis is not None for axis in axes])
    return made, [0] * len(made)


primitive_batchers[PRIMITIVE] = _rule
