"""Mixtures of experts, as loops over plain PyTorch."""

from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F

from conformance.samples import call, index
from references.lora import dense
from references.packed import gguf_dequantize
from references.packed_samples import gguf_blocks


def _best(keys, count):
    return keys.sort(dim=-1, descending=True, stable=True).indices[..., :count]


def topk_routing(
    logits,
    k,
    *,
    score="softmax",
    bias=None,
    groups=1,
    top_groups=None,
    group_score="max",
    normalize=True,
    scale=1.0,
):
    logits = logits.double()
    scores = logits.softmax(-1) if score == "softmax" else logits.sigmoid()
    keys = scores if bias is not None or groups > 1 else logits
    keys = keys if bias is None else keys + bias
    if groups > 1:
        keys = keys.unflatten(-1, (groups, -1))
        merits = keys.topk(1 if group_score == "max" else 2).values.sum(-1)
        kept = F.one_hot(_best(merits, top_groups), groups).any(-2)
        keys = keys.where(kept[..., None], -torch.inf).flatten(-2)
    ids = _best(keys, k)
    weights = scores.gather(-1, ids)
    if normalize and score == "softmax":
        weights = logits.gather(-1, ids).softmax(-1)
    elif normalize:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return ids.int(), (weights * scale).float()


def permute(x, ids, num_experts):
    keys = ids.flatten() % (num_experts + 1)
    order = keys.argsort(stable=True)
    counts = keys.bincount(minlength=num_experts + 1)
    offsets = counts.cumsum(0) - counts
    return x[order // ids.shape[1]], offsets.int(), order.argsort().view(ids.shape).int()


def gemm(x, experts, ids, weights=None, *, format=None):
    experts = gguf_dequantize(experts, format, x.dtype) if format else dense(experts, x.dtype)
    rows = x if x.ndim == 3 else x[:, None].expand(-1, ids.shape[1], -1)
    result = x.new_zeros(*ids.shape, experts.shape[1])
    for expert, matrix in enumerate(experts):
        result[ids == expert] = rows[ids == expert] @ matrix.T
    return result if weights is None else (result * weights[..., None]).to(x.dtype)


def gguf_experts(format, count, n, k):
    return gguf_blocks(format, count * n, k).unflatten(0, (count, n))


def mxfp4_experts(count, n, k):
    """As a QuantTensor is unpacked. The weights are about 1 / 8."""
    codes = torch.randint(256, (count, n, k // 2), dtype=torch.uint8)
    return ["fp4 scales", codes, torch.randint(121, 124, (count, n, k // 32), dtype=torch.uint8)]


def gguf_samples(t, dtype):
    """Halves round their weights, and are tested apart so that dense experts get no slack."""
    if dtype == torch.float32:
        experts = gguf_experts("Q8_0", 3, 5, 96)
        yield call(t(6, 96), experts, index(4, 6, 2) - 1, t(6, 2), format="Q8_0")
        yield call(t(2, 2, 0), experts[..., :0], index(3, 2, 2), format="Q8_0")
        yield call(t(6, 96), mxfp4_experts(3, 5, 96), index(4, 6, 2) - 1, t(6, 2))


def clamped_swiglu(a, b, alpha=1.702, limit=7.0):
    a = a.clamp(max=limit)
    return a * torch.sigmoid(alpha * a) * (b.clamp(-limit, limit) + 1)


ACTIVATIONS = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
}


def mlp(
    x,
    gate_up,
    down,
    ids,
    weights,
    gate_up_bias=None,
    down_bias=None,
    activation="silu",
    *,
    alpha=None,
    limit=None,
    interleaved=False,
):
    gate_up, down = dense(gate_up, x.dtype), dense(down, x.dtype)
    result = x.new_zeros(*ids.shape, down.shape[1])
    for e in range(len(down)):
        rows = x.unsqueeze(-2).expand(*ids.shape, x.shape[-1])[ids == e]
        both = F.linear(rows, gate_up[e], None if gate_up_bias is None else gate_up_bias[e])
        a, b = (both[:, ::2], both[:, 1::2]) if interleaved else both.tensor_split(2, 1)
        if activation == "clamped_swiglu":
            hidden = clamped_swiglu(a, b, alpha or 1.702, limit or 7.0)
        elif limit:
            hidden = ACTIVATIONS[activation](a.clamp(max=limit)) * b.clamp(-limit, limit)
        else:
            hidden = ACTIVATIONS[activation](a) * b
        answers = F.linear(hidden, down[e], None if down_bias is None else down_bias[e])
        result[ids == e] = (answers * weights[ids == e][:, None]).to(x.dtype)
    return result.sum(-2)


def mlp_samples(t, dtype):
    """Where a gate has a kink, the projections are exact, so that rounding moves none across it."""

    def coarse(*shape):
        return t(*shape).round().clamp(-2, 2) / 2

    yield call(t(9, 16), t(3, 48, 16) / 4, t(3, 16, 24) / 4, index(3, 9, 2), t(9, 2))
    yield call(
        *(coarse(2, 5, 8), coarse(3, 8, 16).mT, t(3, 8, 8).mT / 4, index(5, 2, 5, 3).int() - 1),
        *(t(2, 5, 3, dtype=torch.float32), coarse(3, 16), t(3, 8), "clamped_swiglu"),
        limit=1.5,
        interleaved=True,
    )
    yield call(t(5, 7), t(2, 18, 7) / 4, t(2, 3, 9) / 4, index(2, 5, 1), t(5, 1), activation="gelu")
    yield call(t(0, 8), t(2, 16, 8), t(2, 8, 8), index(2, 0, 2), t(0, 2))
    if dtype == torch.float32:
        down = ["gguf format=Q8_0", gguf_experts("Q8_0", 2, 8, 32)]
        yield call(t(5, 32), mxfp4_experts(2, 64, 32), down, index(2, 5, 2), t(5, 2))


def grouped_mm(mat_a, mat_b, *, offs=None):
    """PyTorch's own takes no float64, and leaves what is past the last group unwritten."""
    if offs is None:
        return torch.bmm(mat_a, mat_b)
    if mat_a.ndim == 3:
        return grouped_mm(mat_b.mT, mat_a.mT, offs=offs).mT
    bounds = [0, *offs.tolist()]
    spans = [slice(*pair) for pair in pairwise(bounds)]
    if bounds != sorted(bounds) or bounds[-1] > mat_a.shape[mat_b.ndim == 2]:
        raise ValueError("the offsets do not divide the axis")
    if mat_b.ndim == 2:
        return torch.stack([mat_a[:, span] @ mat_b[span] for span in [slice(0), *spans]])[1:]
    products = [mat_a[span] @ b for span, b in zip(spans, mat_b, strict=True)]
    products = torch.cat([mat_a[:0] @ mat_b.sum(0), *products])
    return F.pad(products, (0, 0, 0, len(mat_a) - len(products)))
