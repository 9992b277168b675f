"""Mods as people write them. Each is (score_mod, mask_mod), given its tensors and a namespace."""

import torch

from references.attention_prefill import flex_attention

BATCH, HEADS, QUERIES, KEYS = 2, 4, 11, 14


def documents(xp, bias, doc):
    return (
        lambda score, b, h, i, j: score + bias[h, i - j + KEYS - 1],
        lambda b, h, i, j: (i >= j) & (doc[b, i] == doc[b][j]),
    )


def alibi(xp, slopes, temperature):
    def score_mod(score, b, h, i, j):
        score /= temperature
        return 3 * xp.tanh(score / 3) - slopes[h] * abs(i - j)

    return score_mod, lambda b, h, i, j: abs(i - j) <= 4


def buckets(xp, table, ids, gains):
    """Indices from a tensor, and negative ones; a tensor that is read twice."""
    return lambda score, b, h, i, j: score * gains[j - KEYS] + table[ids[i - j], h] * gains[i], None


def blocks(xp, weights):
    return (
        lambda score, b, h, i, j: score + weights[(i - j) // 3 % 5, -1 - b],
        lambda b, h, i, j: (i // 4 == j // 4) | ~(j % 3 != h % 2),
    )


def prefix(xp, lengths, full):
    return (
        lambda score, b, h, i, j: xp.where(j == 2, -float("inf"), score + full[b, h, i, j]),
        lambda b, h, i, j: (j < lengths[b]) | (j < i),
    )


def operands(case, dtype=torch.float64):
    """q, k and v, then the case's own tensors."""
    shapes = (HEADS, QUERIES, 8), (HEADS // 2, KEYS, 8), (HEADS // 2, KEYS, 6)
    own = {
        documents: [torch.randn(HEADS, QUERIES + KEYS - 1), torch.randint(2, (BATCH, KEYS))],
        alibi: [torch.rand(HEADS), torch.tensor(0.7)],
        buckets: [torch.randn(HEADS, 5).T, torch.randint(-5, 5, (KEYS,)).int(), torch.randn(KEYS)],
        blocks: [torch.randn(5, BATCH)],
        prefix: [torch.tensor([0, 6]), torch.randn(BATCH, HEADS, QUERIES, KEYS)],
    }[case]
    made = *(torch.randn(BATCH, *shape) for shape in shapes), *own
    return [x.to(dtype) if x.is_floating_point() else x for x in made]


CASES = documents, alibi, buckets, blocks, prefix


def reference(case, q, k, v, *tensors):
    """Indices are vectors here, so `x[b][j]` must be `x[b, j]`."""
    if case is documents:
        mask_mod = lambda b, h, i, j: (i >= j) & (tensors[1][b, i] == tensors[1][b, j])  # noqa: E731
        return flex_attention(q, k, v, case(torch, *tensors)[0], mask_mod)
    return flex_attention(q, k, v, *case(torch, *tensors))
