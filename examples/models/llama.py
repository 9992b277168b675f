"""Llama, Mistral and Qwen 2 over a paged KV cache. Tokens are packed, with no padding.

With one token, a layer is nine launches.
"""

from typing import Any, NamedTuple

import baracuda_core as bc

Tensor = Any  # of the framework that `ops` belongs to
Matrix = Any  # a tensor or a bc.QuantTensor, [outputs, inputs]


class Config(NamedTuple):
    layers: int
    width: int
    inner: int  # the MLP's width
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    eps: float
    rope: dict[str, Any]  # rope_tables' options
    windows: tuple[
        int, ...
    ]  # for each layer, the keys that a token sees before its own; -1 for all
    biased: frozenset[str]  # the products that have a bias, by llama.cpp's names
    tied: bool  # the embedding is also the head
    interleaved: bool = False  # llama.cpp orders the rows of Q and K so that pairs are neighbours


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: list[Matrix]  # stacked into one, where their formats allow
    qkv_bias: Tensor | None
    output: Matrix
    mlp_norm: Tensor
    gate: Matrix
    up: Matrix
    down: Matrix
    output_bias: Tensor | None = None
    gate_bias: Tensor | None = None
    up_bias: Tensor | None = None
    down_bias: Tensor | None = None


class Weights(NamedTuple):
    embedding: Matrix
    layers: list[Layer]
    norm: Tensor
    head: Matrix
    head_bias: Tensor | None = None


class Cache(NamedTuple):
    pages: list[list[Tensor]]  # each layer's keys and values, [pages, page size, heads, size]
    table: Tensor  # each sequence's pages
    cos: Tensor
    sin: Tensor


class Batch(NamedTuple):
    tokens: Tensor
    positions: Tensor  # of each token in its sequence
    slots: Tensor  # of each token in the pages
    lengths: Tensor  # of each sequence, with these tokens
    starts: Tensor | None = None  # of each sequence's tokens, and the end; None for one token each
    wanted: Tensor | None = None  # the tokens to give logits for; None for all


def linear(ops: Any, x: Tensor, w: Matrix, bias: Tensor | None = None) -> Tensor:
    y = w.matmul(x, ops=ops) if isinstance(w, bc.QuantTensor) else ops.linear(x, w)
    return y if bias is None else ops.add(y, bias)


def gguf_format(*matrices: Matrix) -> str | None:
    """The one that they share. Such blocks are whole rows, which can be picked and stacked."""
    formats = {
        w.format if isinstance(w, bc.QuantTensor) and not w.parts else None for w in matrices
    }
    return formats.pop() if len(formats) == 1 else None


def embed(ops: Any, tokens: Tensor, weights: Weights) -> Tensor:
    if format := gguf_format(weights.embedding):
        blocks = ops.embedding(tokens, weights.embedding.data)
        return ops.gguf_dequantize(blocks, format, weights.norm.dtype)
    return ops.embedding(tokens, weights.embedding)


def attention(ops: Any, c: Config, w: Layer, x: Tensor, cache: Cache, n: int, b: Batch) -> Tensor:
    parts = [linear(ops, x, matrix) for matrix in w.qkv]
    qkv = parts[0] if len(parts) == 1 else ops.cat(parts, 1)
    if w.qkv_bias is not None:
        qkv = ops.add(qkv, w.qkv_bias)
    qkv = ops.reshape(qkv, (x.shape[0], -1, c.head_size))
    q, k, v = ops.split(qkv, (c.heads, c.kv_heads, c.kv_heads), 1)
    angles = cache.cos, cache.sin, b.positions
    q = ops.rope_and_cache(q, k, v, *angles, *cache.pages[n], b.slots, c.interleaved)
    if isinstance(q, tuple):  # JAX also returns the pages that were written
        q, *cache.pages[n] = q
    keys = *cache.pages[n], cache.table, b.lengths
    if b.starts is None:
        y = ops.paged_decode_attention(q, *keys, window=c.windows[n])
    else:
        y, _ = ops.paged_attention(q, b.starts, *keys, causal=True, window=(c.windows[n], -1))
    return linear(ops, ops.reshape(y, (x.shape[0], -1)), w.output, w.output_bias)


def mlp(ops: Any, w: Layer, x: Tensor) -> Tensor:
    unbiased = w.gate_bias is None and w.up_bias is None
    if unbiased and (format := gguf_format(w.gate, w.up)):
        y = ops.gguf_swiglu(x, w.gate.data, w.up.data, format)
    elif unbiased and not any(isinstance(m, bc.QuantTensor) for m in (w.gate, w.up)):
        y = ops.linear_swiglu(x, w.gate, w.up)
    else:
        y = ops.silu_mul(linear(ops, x, w.gate, w.gate_bias), linear(ops, x, w.up, w.up_bias))
    return linear(ops, y, w.down, w.down_bias)


def forward(ops: Any, c: Config, weights: Weights, cache: Cache, batch: Batch) -> Tensor:
    """The logits. Each norm also adds the last block's result to the residual stream."""
    norms = [*(layer.attention_norm for layer in weights.layers), weights.norm]
    stream = embed(ops, batch.tokens, weights)
    x = ops.rms_norm(stream, stream.shape[1:], norms[0], c.eps)
    for n, layer in enumerate(weights.layers):
        y = attention(ops, c, layer, x, cache, n, batch)
        x, stream = ops.add_rms_norm(y, stream, layer.mlp_norm, c.eps)
        x, stream = ops.add_rms_norm(mlp(ops, layer, x), stream, norms[n + 1], c.eps)
    if batch.wanted is not None:
        x = ops.index_select(x, 0, batch.wanted)
    return linear(ops, x, weights.head, weights.head_bias)
