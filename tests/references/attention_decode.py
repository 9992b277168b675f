"""Decode attention as a plain formula, a sequence at a time."""

import torch

from conformance.samples import call


def _attend(q, k, v, scale, window=-1, softcap=0.0, k_scale=1.0, v_scale=1.0, sinks=None):
    """q is [heads, size] or [tokens, heads, size]; k and v are [keys, key heads, size]."""
    if q.ndim == 3:
        options = scale, window, softcap, k_scale, v_scale, sinks
        ends = (max(len(k) - len(q) + 1 + t, 0) for t in range(len(q)))
        rows = [_attend(one, k[:end], v[:end], *options) for one, end in zip(q, ends)]
        return torch.stack(rows) if rows else q.new_empty(*q.shape[:2], v.shape[2])
    seen = slice(None if window < 0 else -window - 1, None)
    k, v, groups = k[seen].double(), v[seen].double(), q.double().unflatten(0, (k.shape[1], -1))
    scale = q.shape[1] ** -0.5 if scale is None else scale
    scores = torch.einsum("hgd,khd->hgk", groups, k * k_scale) * scale
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    if sinks is not None and len(k):
        scores = torch.cat([scores, sinks.double().reshape(*groups.shape[:2], 1)], 2)
    weights = scores.softmax(2)[..., : len(k)]
    return torch.einsum("hgk,khd->hgd", weights, v * v_scale).flatten(0, 1).to(q.dtype)


def decode_attention(q, k, v, lengths=None, scale=None, **options):
    output = q.new_empty(*q.shape[:-1], v.shape[3])
    for b in range(len(q)):
        keys = slice(None if lengths is None else lengths[b])
        cache = (x[b, :, keys].transpose(0, 1) for x in (k, v))
        output[b] = _attend(q[b], *cache, scale, **options)
    return output


def paged_decode_attention(q, k_pages, v_pages, page_table, lengths, scale=None, **options):
    output, size = q.new_empty(*q.shape[:-1], v_pages.shape[3]), k_pages.shape[1]
    for b in range(len(q)):
        keys = torch.arange(lengths[b], device=q.device)
        cache = (x[page_table[b, keys // size], keys % size] for x in (k_pages, v_pages))
        output[b] = _attend(q[b], *cache, scale, **options)
    return output


def mla_decode_attention(q, kv_pages, *args, latent_size=512, kv_scale=1.0, **options):
    k = kv_pages[:, :, None]
    scales = {"k_scale": kv_scale, "v_scale": kv_scale}
    return paged_decode_attention(q, k, k[..., :latent_size], *args, **scales, **options)


def paged_samples(t, dtype):
    table, lengths = torch.randperm(24).view(3, 8).int(), torch.tensor([128, 1, 70]).int()
    yield call(t(3, 8, 128), t(24, 16, 2, 128), t(24, 16, 2, 128), table, lengths)
    many = torch.randint(22, (70,))  # more sequences than a warp has lanes
    pages = t(9, 3, 1, 8), t(9, 3, 1, 8)
    yield call(t(70, 2, 8), *pages, torch.randint(9, (70, 7)), many, window=17, softcap=3.0)
    scales = {"k_scale": torch.tensor(0.7), "v_scale": torch.tensor(-1.5)}
    few = torch.tensor([[4, 1, -1], [4, 99, 99]]), torch.tensor([5, 2])  # a shared page
    yield call(t(2, 2, 8), *pages, *few, **scales)
    yield call(t(2, 2, 8), *pages, few[0], torch.tensor([6, 0]), window=1)
    for fp8 in (torch.float8_e4m3fn, torch.float8_e5m2):
        pages = (t(24, 16, 1, 40).to(fp8) for _ in range(2))
        yield call(t(3, 4, 40), *pages, table, lengths, k_scale=0.5, v_scale=torch.tensor(2.0))
    pages, lengths = (t(24, 3, 2, 8) for _ in range(2)), torch.tensor([24, 2, 13])
    yield call(t(3, 3, 4, 8), *pages, table, lengths, window=4, sinks=t(4))
