"""Mixtures of experts, as loops over plain PyTorch."""

from itertools import pairwise

import torch
import torch.nn.functional as F

from conformance.samples import call, index
from references.packed import gguf_dequantize
from references.packed_samples import gguf_blocks


def topk_routing(logits, k):
    ids = logits.sort(dim=-1, descending=True, stable=True).indices[..., :k]
    return ids.int(), logits.double().gather(-1, ids).softmax(-1).float()


def permute(x, ids, num_experts):
    keys = ids.flatten() % (num_experts + 1)
    order = keys.argsort(stable=True)
    counts = keys.bincount(minlength=num_experts + 1)
    offsets = counts.cumsum(0) - counts
    return x[order // ids.shape[1]], offsets.int(), order.argsort().view(ids.shape).int()


def gemm(x, experts, ids, weights=None, *, format=None):
    experts = gguf_dequantize(experts, format, x.dtype) if format else experts
    rows = x if x.ndim == 3 else x[:, None].expand(-1, ids.shape[1], -1)
    result = x.new_zeros(*ids.shape, experts.shape[1])
    for expert, matrix in enumerate(experts):
        result[ids == expert] = rows[ids == expert] @ matrix.T
    return result if weights is None else (result * weights[..., None]).to(x.dtype)


def gguf_experts(format, count, n, k):
    return gguf_blocks(format, count * n, k).unflatten(0, (count, n))


def gguf_samples(t, dtype):
    """Halves round their weights, and are tested apart so that dense experts get no slack."""
    if dtype == torch.float32:
        experts = gguf_experts("Q8_0", 3, 5, 96)
        yield call(t(6, 96), experts, index(4, 6, 2) - 1, t(6, 2), format="Q8_0")
        yield call(t(2, 2, 0), experts[..., :0], index(3, 2, 2), format="Q8_0")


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
