"""The way of a call from JAX: a view as JAX's own ops, anything else as a custom call."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_core import Generator, Preference
from baracuda_core.api.front import Front, Values
from baracuda_core.base import foreign
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.spec import Spec
from baracuda_core.catalog import surface
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning import call_text
from baracuda_core.planning.flat import flatten_arguments
from baracuda_core.planning.inference import infer
from baracuda_core.planning.namespace import leaves, map_leaves
from baracuda_jax import batching, precision, sharding, transposition, weak_types  # noqa: F401
from baracuda_jax.arrays import is_traced, spec_of
from baracuda_jax.call import Call
from baracuda_jax.collectives import MeshAxis
from baracuda_jax.default_axis import guesses_axis, on_last_axis
from baracuda_jax.views import as_jax_ops, orders


class JaxFront(Front):
    surface = surface.JAX

    def spec(self, tensor: Any) -> Spec:
        return spec_of(tensor)

    def default_device(self) -> str:
        return "cpu"  # XLA places the computation

    def random_key(self, generator: Any, device: str, beside: Any) -> Any:
        if isinstance(generator, Generator):
            if isinstance(jnp.zeros(()), jax.core.Tracer):
                raise ArgumentTypeError("a bc.Generator would repeat under jit; pass key=")
            return jnp.asarray(generator.next_key("cpu").numpy())
        if not isinstance(generator, jax.Array | np.ndarray):
            raise ArgumentTypeError("'key' is required; pass key=jax.random.key(seed)")
        typed = jnp.issubdtype(generator.dtype, jax.dtypes.prng_key)
        words = jax.random.key_data(generator) if typed else generator
        return jnp.pad(words, (0, 2)) if words.shape == (2,) else words

    def item(self, tensor: Any, name: str) -> Any:
        if isinstance(tensor, jax.core.Tracer):
            raise ArgumentValueError(
                f"it reads data back; under jit or vmap, pass {name}= as an int"
            )
        return tensor.item()

    def collectives(self, group: Any, ops: Any) -> Any:
        return MeshAxis(group, ops)

    def body(self, op: Op, values: str) -> list[str]:
        return [f"return general(({values}), prefer, None)"]

    def scope(self, op: Op) -> dict[str, Any]:
        return {"general": partial(self.call, op)}

    def function(self, op: Op) -> Callable[..., Any]:
        function = super().function(op)
        return on_last_axis(op, function) if guesses_axis(op) else function

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        if not isinstance(prefer, Preference | None):
            raise ArgumentTypeError(f"{op.name}: 'prefer' must be a bc.Preference")
        flat = flatten_arguments(op, values)
        for owner, array in zip(flat.owners, flat.tensors):
            if foreign.is_masked(type(array)):
                raise ArgumentTypeError(f"{op.name}: '{owner}' {foreign.MASKED}")
            if not isinstance(array, jax.Array | np.ndarray | Generator):
                raise ArgumentTypeError(f"{op.name}: '{owner}' is not a JAX array")
        values, weak = weak_types.promoted(op, values, _type_of, jax.lax.convert_element_type)
        *results, updated = self.results(op, self.prepared(op, values, prefer), prefer, False)
        if weak:
            results = map_leaves(weak_types.weakened, results)
        if not updated:
            return op.public(results)
        returned = (*(r for r in results[: len(op.entry.outputs)] if r is not None), *updated)
        return returned[0] if len(returned) == 1 else returned

    def results(
        self, op: Op, values: Values, prefer: Preference | None, saved: Saved, out: Any = None
    ) -> list[Any]:
        if op.entry.view:
            seen, bases = infer(op, values, self.spec), flatten_arguments(op, values).tensors
            if seen.gives_views:
                made = map_leaves(lambda view: as_jax_ops(bases[view.base], view), seen.results[0])
                if len([*leaves(made)]) == len([*leaves(seen.results)]):
                    return [made, []]
        template, arrays, sizes = call_text.abstracted(op, values)
        prefer, saved = prefer or precision.preference(op, values), op.differentiable and saved
        call = Call(
            self, op, call_text.write(template), prefer, saved, (*sizes,), orders(op, arrays)
        )
        if sizes or is_traced(arrays):
            return _traced(call, *arrays)
        call, operands, _ = call.without_numbers(arrays)
        results: list[Any] = _compiled(replace(call, eager=True))(*operands)
        return results


def _type_of(value: Any) -> Any:
    return jax.typeof(value) if isinstance(value, jax.Array | np.ndarray) else None


def _traced(call: Call, *arrays: Any) -> list[Any]:
    return call.nested(arrays, sharding.placed(call, arrays))


@lru_cache(maxsize=4096)
def _compiled(call: Call) -> Any:
    return jax.jit(partial(_traced, call))


JAX = JaxFront()
