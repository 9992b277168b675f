"""What `jax.nn` takes for an array, as our ops take it."""

from typing import Any

import jax.numpy as jnp

import baracuda_jax
from baracuda_core.api.trace import current
from baracuda_core.api.traced import Traced
from baracuda_core.base.errors import ArgumentTypeError

ops: Any = baracuda_jax  # whose stubs know arrays, and not a fused function's tensors


def array(x: Any) -> Any:
    """Within a fused function it is traced, so that its operators are our ops."""
    if isinstance(x, Traced):
        return x
    return trace.traced(jnp.asarray(x)) if (trace := current()) else jnp.asarray(x)


def floats(x: Any) -> Any:
    x = array(x)
    if jnp.issubdtype(x.dtype, jnp.inexact):
        return x
    return ops.astype(x, "float64" if x.dtype.itemsize == 8 else "float32")


def operand(x: Any) -> Any:
    return x if type(x) in (int, float) else array(x)


def flags(name: str, x: Any) -> Any:
    if (x := array(x)).dtype != bool:
        raise ArgumentTypeError(f"'{name}' has dtype {x.dtype}; it must be bool")
    return x
