"""A Llama over bytes, and its optimizer step. `ops` is baracuda_torch or baracuda_jax."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import baracuda_core as bc

VOCABULARY, HEAD_SIZE, EPS = 256, 32, 1e-5
MAX_NORM, WEIGHT_DECAY, BETA2 = 1.0, 0.01, 0.95
# Some gradients are otherwise summed by atomics, and a resumed run would drift.
REPEATABLE = bc.Preference(deterministic=True)


@dataclass(frozen=True)
class Settings:
    """Whatever decides the course of a run, besides its text."""

    layers: int
    width: int
    context: int
    batch: int
    lr: float
    dtype: str
    seed: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the weights, under the names of transformers' LlamaForCausalLM."""
        width, hidden = self.width, 3 * self.width
        layer = {
            "input_layernorm": (width,),
            **{f"self_attn.{name}_proj": (width, width) for name in "qkvo"},
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (hidden, width),
            "mlp.up_proj": (hidden, width),
            "mlp.down_proj": (width, hidden),
        }
        shapes = {
            "model.embed_tokens": (VOCABULARY, width),
            **{f"model.layers.{i}.{k}": v for i in range(self.layers) for k, v in layer.items()},
            "model.norm": (width,),
            "lm_head": (VOCABULARY, width),
        }
        return {f"{name}.weight": shape for name, shape in shapes.items()}


class State(NamedTuple):
    """Each list has a float32 tensor for each weight. The last two fields are the loss scaler's."""

    weights: list[Any]
    exp_avgs: list[Any]
    exp_avg_sqs: list[Any]
    steps: list[Any]
    scale: Any
    growth_tracker: Any

    def map(self, function: Any) -> "State":
        lists = ([function(tensor) for tensor in tensors] for tensors in self[:4])
        return State._make([*lists, function(self.scale), function(self.growth_tracker)])


def initial_state(settings: Settings) -> State:
    """As NumPy arrays, so that every framework and process starts alike."""
    rng, shapes = np.random.default_rng(settings.seed), settings.shapes.values()
    weights = [rng.normal(0, 0.02, shape) if shape[1:] else np.ones(shape) for shape in shapes]
    return State(
        [weight.astype(np.float32) for weight in weights],
        [np.zeros(shape, np.float32) for shape in shapes],
        [np.zeros(shape, np.float32) for shape in shapes],
        [np.zeros((), np.float32) for _ in shapes],
        np.array(2**16 if settings.dtype == "float16" else 1, np.float32),
        np.zeros((), np.int32),
    )


def rope_tables(ops: Any, settings: Settings, device: str | None = None) -> Any:
    return ops.rope_tables(settings.context, HEAD_SIZE, device=device)


def loss(ops: Any, settings: Settings, weights: Sequence[Any], tables: Any, rows: Any) -> Any:
    """The mean loss of predicting each byte of rows [batch, context + 1] from those before it.

    The weights are rounded to `settings.dtype` here, so that their gradients are float32.
    """
    w = {name: ops.astype(x, settings.dtype) for name, x in zip(settings.shapes, weights)}
    batch, length, width = len(rows), settings.context, settings.width

    def linear(name: str, x: Any) -> Any:
        return ops.linear(x, w[f"{name}_proj.weight"])

    def attention(at: str, x: Any) -> Any:
        q, k, v = (
            ops.reshape(linear(f"{at}.{name}", x), (batch, length, -1, HEAD_SIZE)) for name in "qkv"
        )
        heads = (ops.transpose(y, 1, 2) for y in (ops.rope(q, *tables), ops.rope(k, *tables), v))
        mixed = ops.scaled_dot_product_attention(*heads, is_causal=True, prefer=REPEATABLE)
        return linear(f"{at}.o", ops.reshape(ops.transpose(mixed, 1, 2), x.shape))

    def mlp(at: str, x: Any) -> Any:
        return linear(f"{at}.down", ops.silu_mul(linear(f"{at}.gate", x), linear(f"{at}.up", x)))

    stream = ops.embedding(rows[:, :-1], w["model.embed_tokens.weight"], prefer=REPEATABLE)
    for at in (f"model.layers.{i}" for i in range(settings.layers)):
        x = ops.rms_norm(stream, (width,), w[f"{at}.input_layernorm.weight"], EPS)
        x = attention(f"{at}.self_attn", x)
        x, stream = ops.add_rms_norm(x, stream, w[f"{at}.post_attention_layernorm.weight"], EPS)
        stream = ops.add(stream, mlp(f"{at}.mlp", x))
    x = ops.reshape(ops.rms_norm(stream, (width,), w["model.norm.weight"], EPS), (-1, width))
    targets = ops.reshape(rows[:, 1:], (-1,))
    return ops.linear_cross_entropy(x, w["lm_head.weight"], targets, widen=True)


def update(ops: Any, settings: Settings, state: State, grads: list[Any], lr: Any) -> State:
    """AdamW, from the gradients of the loss times `state.scale`. An overflow skips the step."""
    grads, _, overflow = ops.grad_unscale_clip(grads, state.scale, MAX_NORM)
    options = {"lr": lr, "beta2": BETA2, "weight_decay": WEIGHT_DECAY, "found_inf": overflow}
    # PyTorch's tensors change in place, and JAX returns their new values.
    lists = ops.adamw_step(state.weights, grads, *state[1:4], **options) or state[:4]
    scaler = state[4:]
    if settings.dtype == "float16":
        scaler = ops.update_loss_scale(*scaler, overflow) or scaler
    return State._make([*lists, *scaler])
