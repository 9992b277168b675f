"""References and samples for the losses."""

import torch
import torch.nn.functional as F

from conformance.samples import call, index


def linear_cross_entropy(
    input, linear_weight, target, linear_bias=None, chunk_size=None, widen=False, **options
):
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = F.linear(input, linear_weight.flatten(0, -2), bias)
    logits = logits.float() if widen and logits.itemsize == 2 else logits
    return F.cross_entropy(logits.unflatten(-1, linear_weight.shape[:-1]), target, **options)


def ctc_samples(t, dtype):
    def log_probs(*shape):
        return t(*shape, dtype=torch.float64).log_softmax(-1).to(dtype)

    def labels(classes, *shape):
        return index(classes - 1, *shape) + 1

    steps, lengths = torch.tensor([12, 9, 12, 5]), torch.tensor([5, 3, 0, 2])
    yield call(log_probs(12, 4, 6), labels(6, 4, 5), steps, lengths)
    yield call(log_probs(12, 4, 6), labels(6, 10), steps.int(), lengths.int(), reduction="none")
    yield call(log_probs(12, 2, 40), index(39, 2, 6), (12, 7), (4, 3), 39, "sum")
    yield call(log_probs(9, 4), labels(4, 3), torch.tensor(9), torch.tensor(3), reduction="none")
    yield call(log_probs(45, 1, 9), labels(9, 1, 34), [45], [34], reduction="sum")
    # No path spells the first target: too long, or too many repeats.
    for zero_infinity in (False, True):
        for first in (5, 3):
            ones = torch.ones(2, 5, dtype=torch.int64)
            yield call(log_probs(4, 2, 3), ones, [4, 4], [first, 2], 0, "none", zero_infinity)
