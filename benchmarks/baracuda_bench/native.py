"""The ops that chains use, as a user of PyTorch or of JAX would write them."""

from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F


def rotate(ops: Any, x: Any, cos: Any, sin: Any) -> Any:
    """RoPE by slices, with tables of (tokens, 1, size / 2)."""
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    return ops.astype(ops.cat([a * cos - b * sin, b * cos + a * sin], -1), "bfloat16")


def _with_rope(**functions: Any) -> SimpleNamespace:
    ops = SimpleNamespace(**functions)
    ops.rope = lambda x, cos, sin: rotate(ops, x, cos[:, None], sin[:, None])
    return ops


_FUNCTIONAL = "gelu", "silu", "dropout", "layer_norm", "rms_norm", "cross_entropy"
_GENERAL = (
    "cat",
    "clamp",
    "gather",
    "log_softmax",
    "masked_fill",
    "sigmoid",
    "softmax",
    "sum",
    "tanh",
)
TORCH = _with_rope(
    **{name: getattr(F, name) for name in _FUNCTIONAL},
    **{name: getattr(torch, name) for name in _GENERAL},
    astype=lambda x, dtype: x.to(getattr(torch, dtype)),
)


@cache
def jax_ops() -> SimpleNamespace:
    """Statistics are taken in float32, as PyTorch's and ours are."""
    import jax
    import jax.numpy as jnp

    def widened(function: Any, x: Any, *rest: Any) -> Any:
        return function(x.astype("float32"), *rest).astype(x.dtype)

    def rms_norm(x: Any, _shape: Any, weight: Any, eps: float) -> Any:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + eps) * weight

    def layer_norm(x: Any, _shape: Any, weight: Any, bias: Any, eps: float) -> Any:
        y = jax.nn.standardize(x, epsilon=eps)
        return y if weight is None else y * weight + bias

    def dropout(x: Any, p: float) -> Any:
        # A seed from the data keeps XLA from folding the mask; rbg is its faster generator.
        key = jax.random.key(x.ravel()[0].astype("int32"), impl="rbg")
        return jnp.where(jax.random.bernoulli(key, 1 - p, x.shape), x / (1 - p), 0)

    def clamp(x: Any, low: float | None, high: float) -> Any:
        # jnp.clip would halve the gradient at a bound.
        return jnp.where(x > high, high, x if low is None else jnp.where(x < low, low, x))

    def cross_entropy(x: Any, target: Any) -> Any:
        return jnp.mean(jax.nn.logsumexp(x, 1) - jnp.take_along_axis(x, target[:, None], 1)[:, 0])

    return _with_rope(
        gelu=lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
        silu=jax.nn.silu,
        dropout=dropout,
        layer_norm=partial(widened, layer_norm),
        rms_norm=partial(widened, rms_norm),
        cross_entropy=cross_entropy,
        cat=jnp.concatenate,
        clamp=clamp,
        gather=lambda x, dim, index: jnp.take_along_axis(x, index, dim),
        log_softmax=partial(widened, jax.nn.log_softmax),
        masked_fill=lambda x, mask, value: jnp.where(mask, value, x),
        sigmoid=jax.nn.sigmoid,
        softmax=partial(widened, jax.nn.softmax),
        sum=jnp.sum,
        tanh=jnp.tanh,
        astype=jnp.astype,
    )
