"""Chains of ops from real models, each written once for `bt.fuse`, PyTorch and JAX."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import baracuda_torch as bt
from baracuda_bench.native import TORCH, jax_ops, rotate
from baracuda_bench.workload import CHAINS, Case, Function, randint, randn, workload

Input = tuple[int, ...] | Callable[[], Any]  # the shape of a normal bf16 tensor, or its maker
_EPS = 1e-6


def _chain(title: str, *inputs: Input, **options: Any) -> Callable[[Function], Function]:
    """Registers `function(ops, *tensors)`. The options are those of `Case`."""
    options = {"backward": True, **options}

    def register(function: Function) -> Function:
        @workload(title + " fwd+bwd" * options["backward"], CHAINS, 1.0)
        def build() -> Case:
            return Case(
                tuple(given() if callable(given) else randn(*given) for given in inputs),
                bt.fuse(partial(function, bt)),
                {"torch eager": partial(function, TORCH)},
                jax=lambda *arrays: function(jax_ops(), *arrays),
                **options,
            )

        return function

    return register


def _rms_norm(ops: Any, x: Any, weight: Any) -> Any:
    return ops.rms_norm(x, x.shape[-1:], weight, _EPS)


def _table(*shape: int) -> Input:
    return lambda: randn(*shape).float().sin()


@_chain("bias, GELU (GPT-2) 16384x6400", (16384, 6400), (6400,))
def bias_gelu(ops: Any, x: Any, bias: Any) -> Any:
    return ops.gelu(x + bias, approximate="tanh")


@_chain("bias, SiLU, dropout, residual 16384x4096", *[(16384, 4096)] * 2, (4096,), random=True)
def bias_dropout_add(ops: Any, x: Any, residual: Any, bias: Any) -> Any:
    return residual + ops.dropout(ops.silu(x + bias), 0.1)


@_chain(
    "bias, dropout, residual, layer norm (BERT) 65536x1024",
    *[(65536, 1024)] * 2,
    *[(1024,)] * 3,
    random=True,
)
def bert_output(ops: Any, x: Any, residual: Any, bias: Any, gamma: Any, beta: Any) -> Any:
    return ops.layer_norm(residual + ops.dropout(x + bias, 0.1), gamma.shape, gamma, beta, _EPS)


@_chain("adaLN modulate (DiT) 64x1024x1152", (64, 1024, 1152), *[(64, 1, 1152)] * 2)
def modulate(ops: Any, x: Any, shift: Any, scale: Any) -> Any:
    return ops.layer_norm(x, x.shape[-1:], None, None, _EPS) * (1 + scale) + shift


@_chain("adaLN gate, residual (FLUX) 4x4096x3072", *[(4, 4096, 3072)] * 2, (4, 1, 3072))
def gate_residual(ops: Any, x: Any, residual: Any, gate: Any) -> Any:
    return residual + gate * x


@_chain("gated RMS norm (Mamba 2) 16384x5120", *[(16384, 5120)] * 2, (5120,))
def gated_norm(ops: Any, x: Any, z: Any, weight: Any) -> Any:
    return _rms_norm(ops, x * ops.silu(z), weight)


@_chain("residual, 1 + w norm (Gemma) 16384x3072", *[(16384, 3072)] * 2, (3072,), outputs=2)
def offset_norm(ops: Any, x: Any, residual: Any, weight: Any) -> Any:
    h = x + residual
    return _rms_norm(ops, h, 1 + weight), h


@_chain("sandwich norm (Gemma 2) 16384x3584", *[(16384, 3584)] * 2, *[(3584,)] * 2, outputs=2)
def sandwich_norm(ops: Any, x: Any, residual: Any, post: Any, pre: Any) -> Any:
    h = residual + _rms_norm(ops, x, 1 + post)
    return _rms_norm(ops, h, 1 + pre), h


_QK = (4, 4096, 32, 128), (4, 4096, 8, 128), (128,), (128,)


@_chain(
    "QK norm, rope (Qwen 3) 4x4096x40x128", *_QK, *[_table(4096, 64)] * 2, outputs=2, constants=2
)
def qk_norm_rope(ops: Any, q: Any, k: Any, q_weight: Any, k_weight: Any, cos: Any, sin: Any) -> Any:
    return tuple(
        ops.rope(_rms_norm(ops, x, w), cos, sin) for x, w in ((q, q_weight), (k, k_weight))
    )


@_chain(
    "QK norm, slices, cat 4x4096x40x128", *_QK, *[_table(4096, 1, 64)] * 2, outputs=2, constants=2
)
def qk_norm_cat(ops: Any, q: Any, k: Any, q_weight: Any, k_weight: Any, cos: Any, sin: Any) -> Any:
    pairs = (q, q_weight), (k, k_weight)
    return tuple(rotate(ops, _rms_norm(ops, x, w), cos, sin) for x, w in pairs)


@_chain("residual, RMS norm, FP8 cast 16384x8192", *[(16384, 8192)] * 2, (8192,), backward=False)
def norm_to_fp8(ops: Any, x: Any, residual: Any, weight: Any) -> Any:
    h = x + residual
    return ops.astype(ops.clamp(_rms_norm(ops, h, weight) * 16, -448, 448), "float8_e4m3fn"), h


@_chain("token log-probabilities 2048x151936", (2048, 151936), lambda: randint(151936, 2048, 1))
def token_log_probabilities(ops: Any, logits: Any, tokens: Any) -> Any:
    return ops.gather(ops.log_softmax(ops.astype(logits, "float32") / 0.7, -1), -1, tokens)


@_chain("capped cross-entropy (Gemma 2) 1024x256000", (1024, 256000), lambda: randint(256000, 1024))
def capped_cross_entropy(ops: Any, logits: Any, target: Any) -> Any:
    return ops.cross_entropy(30 * ops.tanh(ops.astype(logits, "float32") / 30), target)


@_chain(
    "weighted squared error, summed 64x256x4096", *[(64, 256, 4096)] * 2, (64, 1, 1), constants=2
)
def diffusion_loss(ops: Any, prediction: Any, noise: Any, log_snr: Any) -> Any:
    error = ops.astype(prediction, "float32") - noise
    return ops.sum(ops.sigmoid(ops.astype(log_snr, "float32")) * error * error)


@_chain(
    "scaled masked softmax 4x32x1024x1024",
    (4, 32, 1024, 1024),
    lambda: randn(4, 1, 1024, 1024) > 1,
)
def masked_softmax(ops: Any, scores: Any, mask: Any) -> Any:
    return ops.softmax(ops.masked_fill(scores * 0.125, mask, -inf), -1)


@_chain("clamped SwiGLU (gpt-oss) 32768x5760", lambda: 4 * randn(32768, 5760))
def clamped_swiglu(ops: Any, x: Any) -> Any:
    half = x.shape[-1] // 2
    gate, up = ops.clamp(x[..., :half], None, 7), ops.clamp(x[..., half:], -7, 7)
    return gate * ops.sigmoid(1.702 * gate) * (up + 1)
