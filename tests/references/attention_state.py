"""Positions, caches and the other ops around attention, as plain PyTorch."""

import math

import torch
import torch.nn.functional as F

from conformance.samples import call, index


def rope(
    x, cos, sin, positions=None, interleaved=False, mrope_section=None, mrope_interleaved=False
):
    half = cos.shape[1]
    if positions is None:
        positions = torch.arange(x.shape[1])
    turn = torch.complex(cos.double(), sin.double())[positions]
    if mrope_section:
        count, axes = len(mrope_section), torch.zeros(half, dtype=torch.int64)
        for k, size in enumerate(mrope_section):
            first = k if mrope_interleaved else sum(mrope_section[:k])
            axes[first :: count if mrope_interleaved else 1][:size] = k
        turn = turn.movedim(0, -1)[..., torch.arange(half), axes]
    head = x[..., : 2 * half].double()
    pairs = (head[..., ::2], head[..., 1::2]) if interleaved else head.chunk(2, -1)
    z = torch.complex(*pairs) * turn.unsqueeze(-2)
    rotated = torch.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2)
    return torch.cat([rotated.to(x.dtype), x[..., 2 * half :]], -1)


def rope_tables(length, dim, base=1e4, *, scaling=None, factor=1, original_length=None, **more):
    """With each method's default parameters. test_attention_state.py checks the others."""
    index = torch.arange(dim // 2, dtype=torch.float64)
    frequency, amplitude = base ** (-2 * index / dim), 1
    if scaling == "longrope":
        frequency /= torch.tensor(
            more["long_factor" if length > original_length else "short_factor"]
        )
        amplitude = math.sqrt(1 + math.log(factor) / math.log(original_length))
    elif scaling == "llama3":
        kept = ((original_length * frequency / math.tau - 1) / 3).clamp(0, 1)
        frequency = torch.lerp(frequency / factor, frequency, kept)
    elif scaling == "yarn":
        turns = original_length * frequency / math.tau
        low, high = index[turns >= 32].max(), index[turns <= 1].min()
        slowed = ((index - low) / (high - low)).clamp(0, 1)
        frequency = torch.lerp(frequency, frequency / factor, slowed)
        amplitude = 0.1 * math.log(factor) + 1
    else:
        frequency /= factor
    angles, dtype = torch.arange(length)[:, None] * frequency, more.get("dtype", torch.float32)
    return (amplitude * angles.cos()).to(dtype), (amplitude * angles.sin()).to(dtype)


def alibi(scores, slopes, query_offset=0, symmetric=False):
    _, _, queries, keys = scores.shape
    distance = torch.arange(keys) - torch.arange(queries)[:, None] - query_offset
    return scores + slopes[..., None, None] * (-distance.abs() if symmetric else distance)


def _stored(x, cache, scale):
    if cache.itemsize == 1:
        limit = torch.finfo(cache.dtype).max
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        x = (wide / (1 if scale is None else scale)).clamp(-limit, limit)
    return x.to(cache.dtype)


def kv_cache_append(k, v, k_cache, v_cache, offsets, *, k_scale=None, v_scale=None):
    for x, cache, scale in ((k, k_cache, k_scale), (v, v_cache, v_scale)):
        for b, start in enumerate(offsets.tolist()):
            cache[b, :, start : start + x.shape[2]] = _stored(x[b], cache, scale)


def reshape_and_cache(k, v, k_pages, v_pages, slots, *, k_scale=None, v_scale=None):
    for x, pages, scale in ((k, k_pages, k_scale), (v, v_pages, v_scale)):
        for t in range(len(slots)):
            if slots[t] >= 0:
                pages[divmod(int(slots[t]), pages.shape[1])] = _stored(x[t], pages, scale)


def paged_kv_append(k, v, k_pages, v_pages, page_table, lengths, **scales):
    size = k_pages.shape[1]
    slots = [
        page_table[b, (n - 1) // size] * size + (n - 1) % size if n else -1
        for b, n in enumerate(lengths.tolist())
    ]
    reshape_and_cache(k, v, k_pages, v_pages, slots, **scales)


def slot_samples(t, dtype):
    slots = torch.tensor([7, 0, -1, 19, 4])
    yield call(t(5, 2, 16), t(5, 2, 16), t(4, 5, 2, 16), t(4, 5, 2, 16), slots)
    for fp8 in (torch.float8_e4m3fn, torch.float8_e5m2):
        pages = t(2, 4, 5, 2, 16).to(fp8)
        scales = {"k_scale": 2.0**-15, "v_scale": torch.tensor(0.5)}
        yield call(*t(5, 2, 2, 16).unbind(1), *pages, slots.int(), **scales)


def rope_and_cache(
    q, k, v, cos, sin, positions, k_pages, v_pages, slots, interleaved=False, **more
):
    sections = {name: more.pop(name) for name in [*more] if name.startswith("mrope")}
    q, k = (rope(x[None], cos, sin, positions, interleaved, **sections)[0] for x in (q, k))
    reshape_and_cache(k, v, k_pages, v_pages, slots, **more)
    return q


def rope_and_cache_samples(t, dtype):
    positions, slots = torch.tensor([3, 0, 8, 8, 1]), torch.tensor([7, 0, -1, 19, 4])
    for size, half, interleaved in ((32, 16, False), (6, 3, True), (16, 4, False)):
        qkv, pages = t(5, 7, size).split([3, 2, 2], 1), [t(4, 5, 2, size) for _ in "kv"]
        yield call(*qkv, t(9, half), t(9, half), positions, *pages, slots.int(), interleaved)
    for half, sections in (8, (4, 2, 2)), (4, (2, 1, 1)):
        pages, options = [t(4, 5, 2, 16) for _ in "kv"], {"mrope_interleaved": half == 8}
        tables = t(9, half), t(9, half), index(9, 3, 5)
        yield call(*qkv, *tables, *pages, slots.int(), mrope_section=sections, **options)


def merge_attention_states(parts, lses):
    assert all(part.shape[:-1] == lse.shape != part.shape for part, lse in zip(parts, lses))
    lses = torch.stack(lses)
    return (lses.softmax(0)[..., None] * torch.stack(parts)).sum(0), lses.logsumexp(0)


def qkv_projection(x, weight, num_heads, num_kv_heads=None, bias=None):
    batch, tokens, _ = x.shape
    weight, bias = (torch.cat(t) if isinstance(t, list | tuple) else t for t in (weight, bias))
    heads = [num_heads, *[num_kv_heads or num_heads] * 2]
    y = F.linear(x, weight, bias).view(batch, tokens, sum(heads), len(weight) // sum(heads))
    return y.transpose(1, 2).split(heads, 1)


def hyper_connection(x, pre, post, res, weight=None, eps=1e-6, iterations=20):
    mixing = res.exp()
    for _ in range(iterations):
        mixing = mixing / mixing.sum(-2, keepdim=True)
        mixing = mixing / mixing.sum(-1, keepdim=True)
    layer = (pre.sigmoid()[..., None] * x).sum(1, True)
    layer = layer * (layer.square().mean(2, True) + eps).rsqrt() * (1 if weight is None else weight)
    return mixing @ x + 2 * post.sigmoid()[..., None] * layer
