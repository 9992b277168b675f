"""`jax.linear_transpose`, and `custom_jvp` rules: a linear op's transpose is its backward pass."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jax.interpreters.partial_eval import dce_jaxpr

from baracuda_core.base.errors import UnsupportedError
from baracuda_jax.arrays import as_array
from baracuda_jax.call import Call
from baracuda_jax.primitive import PRIMITIVE, bind


def _transposed(cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    """Where the backward pass reads none of the unknown operands, the derivative is constant."""
    origin = {
        i: ad.zeros_like_aval(x.aval) for i, x in enumerate(operands) if ad.is_undefined_primal(x)
    }
    arriving = {i: x for i, x in enumerate(cotangents) if type(x) is not ad.Zero}

    def filled(unknown: dict[int, Any]) -> list[Any]:
        return [unknown[i] if i in origin else as_array(x) for i, x in enumerate(operands)]

    def forward(unknown: dict[int, Any]) -> dict[int, Any]:
        made = bind(call, filled(unknown))
        return {i: made[i] for i in arriving}

    def backward(unknown: dict[int, Any]) -> Any:
        return jax.vjp(forward, unknown)[1](arriving)[0]

    if not all(jnp.issubdtype(x.dtype, jnp.inexact) for x in origin.values()):
        raise UnsupportedError(f"{call.op.name}: it has no transpose for integers")
    if any(dce_jaxpr(jax.make_jaxpr(backward)(origin).jaxpr, True)[1]):
        owners = call.arguments(filled(origin)).owners
        names = " and ".join(map(repr, dict.fromkeys(owners[i] for i in origin)))
        raise UnsupportedError(f"{call.op.name}: it is not known to be linear in {names}; use vjp")
    return [*map(backward(origin).get, range(len(operands)))]


ad.primitive_transposes[PRIMITIVE] = _transposed
