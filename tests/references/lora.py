"""The LoRA ops as plain PyTorch, the way PEFT's layers compute them."""

import torch
import torch.nn.functional as F

from conformance.samples import call
from references import gemm, minifloat, packed, packed_samples, random

KEY_STEP = 0x1E3779B9


def dense(weight, dtype):
    """A quantised weight comes as the ops unpack it: a description, and its tensors."""
    if torch.is_tensor(weight):
        return weight.to(dtype)
    description, *tensors = weight
    statics = dict(word.split("=") for word in description.split() if "=" in word)
    if description.startswith("gguf"):
        return packed.gguf_dequantize(*tensors, statics["format"], torch.float32).to(dtype)
    if description.startswith("fp4"):
        return minifloat.fp4_dequantize(*tensors).to(dtype)
    shape = [int(size) for size in statics["shape"].split(",")]
    return packed.nf4_dequantize(*tensors, shape, dtype=dtype)


def lora_linear(x, weight, a, b, scale=1.0, bias=None, *, dropout=0.0, generator=None):
    y = F.linear(x, dense(weight, x.dtype), bias)
    if a is None:
        return y
    x = random.dropout(x, dropout, generator=generator).to(x.dtype) if dropout else x
    return y + scale * F.linear(F.linear(x, a.to(x.dtype)), b.to(x.dtype))


def _layers(weights, adapters, scale, dropout, generator):
    scales = scale if isinstance(scale, tuple | list) else [scale] * 3

    def layer(n, x, bias=None):
        key = generator ^ n * KEY_STEP if dropout else None
        a, b = adapters[n] or (None, None)
        return lora_linear(x, weights[n], a, b, scales[n], bias, dropout=dropout, generator=key)

    return layer


def lora_mlp(
    x,
    gate_weight,
    up_weight,
    down_weight,
    gate_lora=None,
    up_lora=None,
    down_lora=None,
    scale=1.0,
    residual=None,
    activation="silu",
    *,
    dropout=0.0,
    generator=None,
):
    weights, adapters = (gate_weight, up_weight, down_weight), (gate_lora, up_lora, down_lora)
    layer = _layers(weights, adapters, scale, dropout, generator)
    y = layer(2, gemm.ACTIVATIONS[activation](layer(0, x)) * layer(1, x))
    return y if residual is None else y + residual


def lora_qkv(
    x,
    q_weight,
    k_weight,
    v_weight,
    num_heads,
    num_kv_heads=None,
    q_lora=None,
    k_lora=None,
    v_lora=None,
    scale=1.0,
    bias=None,
    *,
    dropout=0.0,
    generator=None,
):
    weights, adapters = (q_weight, k_weight, v_weight), (q_lora, k_lora, v_lora)
    layer = _layers(weights, adapters, scale, dropout, generator)
    heads = num_heads, *[num_kv_heads or num_heads] * 2
    if torch.is_tensor(bias):
        bias = bias.split([len(bias) // sum(heads) * count for count in heads])
    return [
        layer(n, x, bias and bias[n]).unflatten(2, (count, -1)).transpose(1, 2)
        for n, count in enumerate(heads)
    ]


def _nf4(n, k):
    return [f"nf4 absmax shape={n},{k}", *packed_samples.nf4(n, k)[:2]]


def _gguf(n, k):
    return ["gguf format=Q4_0", packed_samples.gguf_blocks("Q4_0", n, k)]


def _adapter(t, n, k, rank):
    return [t(rank, k) / k**0.5, t(n, rank) / rank**0.5]


def linear_samples(t, dtype):
    yield call(t(2, 9, 16), t(24, 16) / 4, *_adapter(t, 24, 16, 8), 0.5, t(24))
    yield call(t(4, 64), _nf4(24, 64), *_adapter(t, 24, 64, 3), 2.0)
    yield call(t(5, 64), _gguf(8, 64), *_adapter(t, 8, 64, 4), dropout=0.25)
    yield call(t(7), t(5, 7), *_adapter(t, 5, 7, 1))
    yield call(t(0, 7), t(5, 7), *_adapter(t, 5, 7, 2))
    yield call(t(3, 0), t(5, 0), t(2, 0), t(5, 2), 1.0, t(5))
    yield call(t(3, 7), t(5, 7), t(0, 7), t(5, 0))


def mlp_samples(t, dtype):
    def adapters(features, hidden, *ranks):
        sizes = (hidden, features), (hidden, features), (features, hidden)
        return [rank and _adapter(t, *size, rank) for size, rank in zip(sizes, ranks)]

    def weights(features, hidden):
        return t(hidden, features) / 4, t(hidden, features) / 4, t(features, hidden) / 4

    yield call(t(2, 9, 16), *weights(16, 40), *adapters(16, 40, 8, 3, 4), 0.5, t(2, 9, 16))
    packed_weights = _nf4(64, 64), t(64, 64) / 8, _gguf(64, 64)
    yield call(t(4, 64), *packed_weights, *adapters(64, 64, 4, None, 2), (0.5, 1, 2))
    yield call(t(5, 7), *weights(7, 9), *adapters(7, 9, 2, 2, 2), 0.5, t(7), "gelu", dropout=0.25)
    yield call(t(7), *weights(7, 9), *adapters(7, 9, None, 1, None), activation="gelu_tanh")
    yield call(t(3, 7), *weights(7, 9), activation="relu")
    yield call(t(0, 7), *weights(7, 9), *adapters(7, 9, 2, 2, 2))


def qkv_samples(t, dtype):
    q, k, v = (_adapter(t, n, 16, rank) for n, rank in ((32, 8), (16, 3), (16, 4)))
    weights = t(32, 16) / 4, t(16, 16) / 4, t(16, 16) / 4
    yield call(t(2, 5, 16), *weights, 4, 2, q, k, v, 0.5, [t(32), t(16), t(16)])
    yield call(t(1, 3, 16), *weights, 4, 2, q, None, v, (2, 1, 0.5), t(64), dropout=0.25)
    packed_weights = _gguf(8, 64), _nf4(8, 64), t(8, 64) / 8
    yield call(t(2, 2, 64), *packed_weights, 2, k_lora=_adapter(t, 8, 64, 2))
