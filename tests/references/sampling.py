"""References of the sampling family, which find the tokens that pass by sorting."""

import itertools
import math

import torch

from conformance.samples import call, index
from references.random import philox


def _rows(scores, *parameters):
    """Each row in float64, with its entry of every parameter."""
    batch = scores.shape[:-1]
    columns = [
        p.expand(batch).flatten().tolist() if torch.is_tensor(p) else [p] * batch.numel()
        for p in parameters
    ]
    return zip(scores.double().reshape(batch.numel(), scores.shape[-1]), *columns)


def _rolls(row, key, seed, offset):
    k0, k1, *calls = (word % 2**32 for word in key.tolist())
    if seed is not None:
        row, (k1, k0), calls = 0, divmod(seed, 2**32), divmod(offset or 0, 2**32)[::-1]
    for n in itertools.count():
        high, low, _, _ = philox((n, row, *calls), (k0, k1))
        yield ((high << 32 | low) >> 11) / 2**53


def _draw(weights, unit):
    return int((weights.cumsum(0) <= unit * weights.sum()).sum())


def filtered(probs, k=0, p=1.0, min_p=0.0, nested=False):
    """The weights of the tokens that pass, and of those that a first draw is made from."""
    ordered, order = probs.sort(descending=True, stable=True)
    in_k = torch.arange(len(probs)) < (k if k > 0 else len(probs))
    ordered = ordered * in_k if nested else ordered
    in_p = (ordered.cumsum(0) - ordered < p * ordered.sum()) | (p >= 1)
    in_p[0] = True
    ordered = ordered * (ordered >= min(min_p, 1) * ordered[0])
    return [torch.zeros_like(probs).scatter(0, order, w) for w in (ordered * in_k * in_p, ordered)]


def _sample(
    scores, k=0, p=1, min_p=0, heat=None, nested=False, *, generator, seeds=None, offsets=0
):
    tokens = []
    for row, values in enumerate(_rows(scores, k, p, min_p, heat, seeds, offsets)):
        x, k, p, min_p, heat, seed, offset = values
        if heat == 0:
            tokens.append(int(x.argmax()))
            continue
        passing, weights = filtered(
            x if heat is None else (x / heat).softmax(0), k, p, min_p, nested
        )
        ranks = x.argsort(descending=True, stable=True).argsort()
        for unit in _rolls(row, generator, seed, offset):
            if passing[token := _draw(weights, unit)]:
                break
            weights = weights * (ranks < ranks[token])
        tokens.append(token)
    return torch.tensor(tokens, dtype=torch.int64).view(scores.shape[:-1])


top_k_sampling = top_k_top_p_sampling = _sample


def top_p_sampling(probs, p, **seeding):
    return _sample(probs, p=p, **seeding)


def min_p_sampling(probs, min_p, **seeding):
    return _sample(probs, min_p=min_p, **seeding)


def sample_logits(logits, temperature=1.0, top_k=None, top_p=None, min_p=0, *, generator, **seen):
    logits = token_penalty(logits.double(), **seen) if seen else logits
    nested = top_k is not None and top_p is not None
    k, p = 0 if top_k is None else top_k, 1 if top_p is None else top_p
    return _sample(logits, k, p, min_p, temperature, nested, generator=generator)


def token_penalty(
    logits, counts, ids=None, repetition_penalty=1, frequency_penalty=0, presence_penalty=0
):
    if ids is not None:
        counts = (counts[..., None] * (ids[..., None] == torch.arange(logits.shape[-1]))).sum(-2)
    penalties = repetition_penalty, frequency_penalty, presence_penalty
    repetition, frequency, presence = (torch.as_tensor(p).double()[..., None] for p in penalties)
    y = torch.where(logits > 0, logits / repetition, logits * repetition)
    y = torch.where(counts > 0, y - frequency * counts - presence, logits)
    return y.to(logits.dtype).view(*logits.shape[:-1], logits.shape[-1])


def speculative_sampling(draft_probs, draft_tokens, target_probs, *, generator):
    rows, length = draft_tokens.shape
    tokens, accepted = torch.full((rows, length + 1), -1), torch.zeros(rows, dtype=torch.int64)
    for row, (draft, target) in enumerate(zip(draft_probs.double(), target_probs.double())):
        *tests, last = itertools.islice(_rolls(row, generator, None, None), length + 1)
        weights = target[length]
        for i, token in enumerate(draft_tokens[row]):
            if tests[i] >= target[i, token] / draft[i, token]:
                weights = (target[i] - draft[i]).relu()
                break
            tokens[row, i], accepted[row] = token, i + 1
        tokens[row, accepted[row]] = _draw(weights, last)
    return tokens, accepted


def speculative_samples(t, dtype):
    for rows, length, n in (12, 3, 200), (1, 2, 16400), (2, 0, 5):
        target = 3 * t(rows, length + 1, n)
        draft = (target[:, :length] + t(rows, length, n) / 2).softmax(-1)
        tokens = draft.float().flatten(0, 1).multinomial(1).view(rows, length)
        yield call(draft, tokens, target.softmax(-1))


def grammar_mask_logits(logits, transitions, state, token_bytes, token_offsets):
    table, text = transitions.tolist(), token_bytes.tolist()
    masked = logits.clone(memory_format=torch.contiguous_format)
    for row, (_, start) in enumerate(_rows(logits, state)):
        for token, (begin, end) in enumerate(itertools.pairwise(token_offsets.tolist())):
            now = start
            for byte in text[begin:end]:
                now = table[now][byte] if now >= 0 else -1
            if now < 0:
                masked.view(-1, logits.shape[-1])[row, token] = -math.inf
    return masked


def grammar_samples(t, dtype):
    offsets = torch.cat([torch.tensor([0]), index(6, 300).cumsum(0)])
    vocabulary, table = index(256, int(offsets[-1])).byte(), index(6, 5, 256).int() - 1
    yield call(t(3, 300), table, torch.tensor([4, 0, -1]), vocabulary, offsets)
    yield call(t(300), table.short(), 2, vocabulary, offsets.int())
