"""Times a Flax NNX transformer's training step on Baracuda's layers, and on JAX's own.

python examples/flax_transformer.py [--batch 4] [--tokens 4096] [--output figures.json]

The model has the shape of Qwen3 0.6B, with float32 weights and AdamW.
"""

import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from typer import Option

import baracuda_jax as bj
from models import command

optax: Any = import_module("optax")
Array = jax.Array
EPS = 1e-6


@dataclass(frozen=True)
class Shape:
    layers: int = 28
    width: int = 1024
    heads: int = 16
    kv_heads: int = 8
    head_size: int = 128
    hidden: int = 3072
    vocabulary: int = 151936
    dtype: str = "bfloat16"  # of activations


class Layers(NamedTuple):
    """All that differs between the two models. Matrices are [outputs, inputs]."""

    add_norm: Callable[..., Any]  # (x, stream, scale) -> the norm of their sum, and that sum
    attend: Callable[..., Any]  # (q, k, v, q_scale, k_scale, cos, sin), causally
    mlp: Callable[..., Any]  # (x, gate, up, down)
    loss: Callable[..., Any]  # (x, embedding, targets)


@bj.fuse
def _attend(q: Any, k: Any, v: Any, q_scale: Any, k_scale: Any, cos: Any, sin: Any) -> Any:
    q = bj.rope(bj.rms_norm(q, q_scale.shape, q_scale, EPS), cos, sin)
    k = bj.rope(bj.rms_norm(k, k_scale.shape, k_scale, EPS), cos, sin)
    return bj.nn.dot_product_attention(q, k, v, is_causal=True)


OURS = Layers(
    partial(bj.add_rms_norm, eps=EPS),
    _attend,
    bj.gated_mlp,
    partial(bj.linear_cross_entropy, widen=True),
)


def _norm(x: Array, scale: Array) -> Array:
    wide = x.astype(jnp.float32)
    return wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + EPS) * scale


def _plain_add_norm(x: Array, stream: Array, scale: Array) -> tuple[Array, Array]:
    return _norm(stream := stream + x, scale).astype(x.dtype), stream


def _plain_attend(
    q: Array, k: Array, v: Array, q_scale: Array, k_scale: Array, cos: Array, sin: Array
) -> Array:
    def rotated(x: Array) -> Array:
        (a, b), c, s = jnp.split(x, 2, -1), cos[:, None], sin[:, None]
        return jnp.concatenate([a * c - b * s, b * c + a * s], -1).astype(v.dtype)

    q, k = rotated(_norm(q, q_scale)), rotated(_norm(k, k_scale))
    by_cudnn = jax.default_backend() == "gpu" and v.dtype != jnp.float32
    return jax.nn.dot_product_attention(
        q, k, v, is_causal=True, implementation="cudnn" if by_cudnn else "xla"
    )


@jax.custom_vjp
def _cross_entropy(logits: Array, targets: Array) -> Array:
    """Its gradient is written out, so that no float32 array of the logits' size is kept."""
    return _cross_entropy_forward(logits, targets)[0]


def _cross_entropy_forward(logits: Array, targets: Array) -> tuple[Array, Any]:
    lse = jax.nn.logsumexp(logits.astype(jnp.float32), -1, keepdims=True)
    picked = jnp.take_along_axis(logits, targets[:, None], -1)
    return jnp.mean(lse - picked), (logits, targets, lse)


def _cross_entropy_backward(kept: Any, grad: Array) -> tuple[Array, None]:
    logits, targets, lse = kept
    slope = jnp.exp(logits - lse) - jax.nn.one_hot(targets, logits.shape[-1])
    return (slope * (grad / len(targets))).astype(logits.dtype), None


_cross_entropy.defvjp(_cross_entropy_forward, _cross_entropy_backward)
PLAIN = Layers(
    _plain_add_norm,
    _plain_attend,
    lambda x, gate, up, down: (jax.nn.silu(x @ gate.T) * (x @ up.T)) @ down.T,
    lambda x, embedding, targets: _cross_entropy(x @ embedding.T, targets),
)


def _matrix(rngs: nnx.Rngs, *size: int) -> nnx.Param[Array]:
    return nnx.Param(0.02 * jax.random.normal(rngs.params(), size))


class Block(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        width, size = shape.width, shape.head_size
        linear = partial(nnx.Linear, use_bias=False, dtype=jnp.dtype(shape.dtype), rngs=rngs)
        self.q, self.out = linear(width, shape.heads * size), linear(shape.heads * size, width)
        self.k, self.v = (linear(width, shape.kv_heads * size) for _ in range(2))
        self.q_scale, self.k_scale = (nnx.Param(jnp.ones(size)) for _ in range(2))
        self.attention_scale, self.mlp_scale = (nnx.Param(jnp.ones(width)) for _ in range(2))
        self.gate, self.up = (_matrix(rngs, shape.hidden, width) for _ in range(2))
        self.down = _matrix(rngs, width, shape.hidden)

    def __call__(self, layers: Layers, x: Array, stream: Array, tables: Any) -> tuple[Array, Array]:
        """`x` is what the layer before has yet to add to the residual stream."""
        x, stream = layers.add_norm(x, stream, self.attention_scale[...])
        by_head = *x.shape[:2], -1, len(self.q_scale[...])
        q, k, v = (project(x).reshape(by_head) for project in (self.q, self.k, self.v))
        mixed = layers.attend(q, k, v, self.q_scale[...], self.k_scale[...], *tables)
        x = self.out(mixed.reshape(*x.shape[:2], -1))
        x, stream = layers.add_norm(x, stream, self.mlp_scale[...])
        weights = (w[...].astype(x.dtype) for w in (self.gate, self.up, self.down))
        return layers.mlp(x, *weights), stream


class Transformer(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.shape, self.embedding = shape, _matrix(rngs, shape.vocabulary, shape.width)
        self.blocks = nnx.List(Block(shape, rngs) for _ in range(shape.layers))
        self.scale = nnx.Param(jnp.ones(shape.width))

    def __call__(self, layers: Layers, rows: Array) -> Any:
        """The mean loss of predicting each token of [batch, tokens + 1] from those before it."""
        shape, embedding = self.shape, self.embedding[...]
        frequencies = 1e6 ** -(jnp.arange(0, shape.head_size, 2) / shape.head_size)
        angles = jnp.arange(rows.shape[1] - 1)[:, None] * frequencies
        tables = jnp.cos(angles), jnp.sin(angles)
        x = embedding[rows[:, :-1]].astype(shape.dtype)
        stream = jnp.zeros_like(x)
        for block in self.blocks:
            x, stream = block(layers, x, stream, tables)
        x = layers.add_norm(x, stream, self.scale[...])[0].reshape(-1, shape.width)
        return layers.loss(x, embedding.astype(x.dtype), rows[:, 1:].reshape(-1))


def training(layers: Layers, shape: Shape) -> tuple[Any, Any]:
    """A jitted `step(state, rows) -> (state, loss)`, which updates in place, and its state."""
    model = Transformer(shape, nnx.Rngs(0))
    graph, state = nnx.split((model, nnx.Optimizer(model, optax.adamw(3e-4), wrt=nnx.Param)))

    def step(state: Any, rows: Array) -> tuple[Any, Array]:
        model, optimizer = nnx.merge(graph, state)
        loss, grads = nnx.value_and_grad(lambda model: model(layers, rows))(model)
        optimizer.update(model, grads)
        return nnx.state((model, optimizer)), loss

    return jax.jit(step, donate_argnums=0), state


def measure(layers: Layers, shape: Shape, rows: Array, steps: int) -> dict[str, float]:
    """The time is the median of `steps`, after two more. The memory is XLA's plan of a step."""
    step, state = training(layers, shape)
    compiled = step.lower(state, rows).compile()
    plan, losses, seconds = compiled.memory_analysis(), [], []
    for _ in range(2 + steps):
        start = time.perf_counter()
        state, loss = jax.block_until_ready(compiled(state, rows))
        seconds.append(time.perf_counter() - start)
        losses.append(float(loss))
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return {
        "step, ms": 1e3 * statistics.median(seconds[2:]),
        "peak memory, GB": (held + plan.temp_size_in_bytes) / 1e9,
        "first loss": losses[0],
        "last loss": losses[-1],
    }


def compare(shape: Shape, batch: int, tokens: int, steps: int) -> dict[str, dict[str, float]]:
    rows = jax.random.randint(jax.random.key(1), (batch, tokens + 1), 0, shape.vocabulary)
    sides = {"baracuda": OURS, "jax": PLAIN}
    figures = {name: measure(layers, shape, rows, steps) for name, layers in sides.items()}
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {batch} x {tokens} tokens")
    print(f"{'':16}{'baracuda':>10}{'jax':>10}{'ratio':>8}")
    for name, ours in figures["baracuda"].items():
        theirs = figures["jax"][name]
        print(f"{name:16}{ours:10.3f}{theirs:10.3f}{theirs / ours:8.3f}")
    return figures


def main(
    batch: Annotated[int, Option(min=1)] = 4,
    tokens: Annotated[int, Option(min=1, help="In each sequence.")] = 4096,
    layers: Annotated[int, Option(min=1)] = Shape.layers,
    steps: Annotated[int, Option(min=1, help="That are timed.")] = 20,
    output: Annotated[Path | None, Option(help="Writes the figures as JSON.")] = None,
) -> None:
    command.require(jax.default_backend() == "gpu", "JAX sees no GPU; install jax[cuda13]")
    figures = compare(Shape(layers), batch, tokens, steps)
    if output:
        output.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    command.run(main)
