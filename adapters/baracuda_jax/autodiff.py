"""One custom_vjp for every op."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from baracuda_core import Preference
from baracuda_core.catalog.op import Op
from baracuda_core.front import Front, Values
from baracuda_core.planning.flat import flatten, flatten_arguments
from baracuda_core.planning.gradients import Backward
from baracuda_core.planning.namespace import leaves
from baracuda_jax import custom_call

jax.tree_util.register_static(Backward)


def _conjugated(array: Any) -> Any:
    """JAX's cotangents are the conjugates of PyTorch's, which the formulas follow."""
    return jnp.conj(array) if jnp.iscomplexobj(array) else array


def constant_call(op: Op, values: Values, prefer: Preference | None) -> list[Any]:
    """A backward op is left as it is, so that differentiating it fails and does not give zeros."""
    flat = flatten_arguments(op, values)
    if not op.entry.serves:
        traced = (isinstance(array, jax.core.Tracer) for array in flat.tensors)
        values = flat.filled(
            [jax.lax.stop_gradient(a) if t else a for a, t in zip(flat.tensors, traced)]
        )
    return custom_call.call(op, values, prefer or Preference(), False)


def call(front: Front, op: Op, values: Values, prefer: Preference | None, saved: bool) -> list[Any]:
    flat = flatten_arguments(op, values)
    arguments, outputs = flat.emptied(), len(op.entry.outputs)

    def run(arrays: Sequence[Any], saved: bool) -> list[Any]:
        return custom_call.call(op, arguments.filled(arrays), prefer or Preference(), saved)

    if not any(isinstance(array, jax.core.Tracer) for array in flat.tensors):
        return run(flat.tensors, saved)

    def forward(*primals: Any) -> tuple[list[Any], Any]:
        arrays = [primal.value for primal in primals]
        *made, updated = run(arrays, True)
        results = flatten(op.results, made)
        every = arrays + results.tensors
        specs = [front.spec(array) for array in every]
        rule = Backward(op, arguments, results, specs, [primal.perturbed for primal in primals])
        shown = made if saved else made[:outputs] + [None] * len(op.entry.saved)
        return [*shown, updated], (rule, [every[i] for i in rule.keeps])

    def backward(residuals: Any, cotangents: list[Any]) -> tuple[Any, ...]:
        (rule, kept), ops = residuals, front.namespace(prefer)
        grads = [
            None
            if isinstance(c, SymbolicZero) or c.dtype == jax.float0
            else ops.wrap(_conjugated(c))
            for c in leaves(cotangents[:outputs])
        ]
        grads += [None] * (len(rule.results.owners) - len(grads))
        return tuple(
            grad and custom_call.varying_over(axes, _conjugated(grad.data))
            for grad in rule(ops, kept, grads)
        )

    function = jax.custom_vjp(lambda *arrays: run(arrays, saved))
    function.defvjp(forward, backward, symbolic_zeros=True)
    axes = custom_call.varying_axes(flat.tensors)
    return function(*(custom_call.varying_over(axes, array) for array in flat.tensors))
