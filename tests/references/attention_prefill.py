"""Attention as plain formulas, with the whole score matrix."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F

from references.random import unit_interval


def _dropped(weights, rate, key):
    return weights * (unit_interval(key, weights.shape) >= rate) / (1 - rate) if rate else weights


def scaled_dot_product_attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, generator, **options
):
    def attend(value):
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, 0.0, is_causal, **options
        )

    if not dropout_p:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return attend(value)
    identity = torch.eye(key.shape[-2], dtype=key.dtype).expand(*value.shape[:-1], -1)
    return _dropped(attend(identity), dropout_p, generator) @ value


def flash_attention(
    q,
    k,
    v,
    causal=False,
    *,
    scale=None,
    window=(-1, -1),
    softcap=0.0,
    alibi_slopes=None,
    mask=None,
    lengths=None,
    dropout_p=0.0,
    generator=None,
    sinks=None,
):
    dtype, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
    (batch, heads, queries, size), keys = q.shape, k.shape[2]
    k, v = (x.repeat_interleave(heads // k.shape[1], 1).to(wide) for x in (k, v))
    scores = q.to(wide) @ k.mT * (scale or size**-0.5)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    lengths = (torch.full((batch,), keys) if lengths is None else lengths).view(-1, 1, 1, 1)
    position = torch.arange(queries)[:, None] + lengths - queries
    ahead = torch.arange(keys) - position
    left, right = (math.inf if n < 0 else n for n in (window[0], 0 if causal else window[1]))
    seen = (torch.arange(keys) < lengths) & (-left <= ahead) & (ahead <= right)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[..., None, None] * ahead.abs()
    if mask is not None:
        scores, seen = (scores, seen & mask) if mask.dtype == torch.bool else (scores + mask, seen)
    return attend(scores, seen, v, sinks, dtype, dropout_p, generator)


def attend(scores, seen, v, sinks, dtype, dropout_p=0.0, generator=None):
    keys, seen = scores.shape[-1], seen.expand(scores.shape)
    if sinks is not None:
        column = sinks[..., None, None].to(scores.dtype).expand(*scores.shape[:-1], 1)
        scores, seen = torch.cat([scores, column], -1), torch.cat([seen, column > -math.inf], -1)
    any_seen = seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~seen, -math.inf).masked_fill(~any_seen, 0)
    weights = _dropped(scores.softmax(-1)[..., :keys] * any_seen, dropout_p, generator)
    return (weights @ v).to(dtype), scores.logsumexp(-1).masked_fill(~any_seen[..., 0], -math.inf)


def flex_attention(q, k, v, score_mod=None, mask_mod=None, *, scale=None, sinks=None):
    """The mods run once, on indices that broadcast. score_mod sees only the pairs that are kept."""
    dtype, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1).to(wide) for x in (k, v))
    scores = q.to(wide) @ k.mT * (scale or q.shape[3] ** -0.5)
    pairs = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    seen = torch.as_tensor(mask_mod(*pairs) if mask_mod else True).expand(scores.shape)
    if score_mod:
        modified = score_mod(scores[seen], *(index[seen] for index in pairs))
        scores = scores.index_put((seen,), torch.as_tensor(modified).to(wide))
    return attend(scores, seen & (scores != -math.inf), v, sinks, dtype)


def finite(outputs, arguments):
    return [x.masked_fill(x == -math.inf, -1000) for x in outputs]


def _packed(q, offsets, keys_of, sinks=None, **options):
    """`keys_of(b)` gives sequence b's keys and values, as [length, heads, size]."""
    output = q.new_zeros(*q.shape[:2], keys_of(0)[1].shape[-1])
    lse = q.new_zeros(q.shape[:2], dtype=torch.promote_types(q.dtype, torch.float32))
    for b, (start, end) in enumerate(pairwise(offsets.tolist())):
        if sinks is not None:
            options["sinks"] = sinks.expand(len(offsets) - 1, q.shape[1])[b]
        parts = flash_attention(
            *(x.transpose(0, 1)[None] for x in (q[start:end], *keys_of(b))), **options
        )
        output[start:end], lse[start:end] = (part[0].transpose(0, 1) for part in parts)
    return output, lse


def varlen_attn(
    query,
    key,
    value,
    cu_seq_q,
    cu_seq_k,
    max_q,
    max_k,
    *,
    return_aux=None,
    scale=None,
    window_size=(-1, -1),
    enable_gqa=False,
    seqused_k=None,
    sinks=None,
):
    def keys_of(b):
        end = cu_seq_k[b + 1] if seqused_k is None else cu_seq_k[b] + seqused_k[b]
        return key[cu_seq_k[b] : end], value[cu_seq_k[b] : end]

    output, lse = _packed(query, cu_seq_q, keys_of, sinks, scale=scale, window=window_size)
    return (output, lse) if return_aux else output


def paged_attention(
    q,
    query_offsets,
    k_pages,
    v_pages,
    page_table,
    lengths,
    causal=False,
    *,
    k_scale=None,
    v_scale=None,
    **options,
):
    k_pages, v_pages = (
        pages.to(q.dtype) * (1 if scale is None else scale)
        for pages, scale in ((k_pages, k_scale), (v_pages, v_scale))
    )

    def keys_of(b):
        return [pages[page_table[b]].flatten(0, 1)[: lengths[b]] for pages in (k_pages, v_pages)]

    return _packed(q, query_offsets, keys_of, causal=causal, **options)


def block_sparse_attention(q, k, v, block_mask, block_size=64, causal=False):
    rows, columns = (block_size,) * 2 if isinstance(block_size, int) else block_size
    mask = block_mask.repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return flash_attention(q, k, v, causal, mask=mask[..., : q.shape[2], : k.shape[2]])[0]


def cascade_attention(q, prefix_k, prefix_v, k, v, lengths=None):
    k, v = (
        torch.cat([p.expand(len(q), -1, -1, -1), x], 2) for p, x in ((prefix_k, k), (prefix_v, v))
    )
    lengths = None if lengths is None else lengths + prefix_k.shape[1]
    return flash_attention(q[:, :, None], k, v, lengths=lengths)[0][:, :, 0]
