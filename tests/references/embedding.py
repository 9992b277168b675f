"""References for the embedding family."""

import math

import torch
import torch.nn.functional as F

from conformance.samples import call, index


def embedding_bag(input, weight, *args, scale_grad_by_freq=False, **kwargs):
    """PyTorch's, but for `scale_grad_by_freq`, where its CPU kernel takes other rows' counts."""
    if scale_grad_by_freq and weight.requires_grad:
        counts = torch.bincount(input.flatten(), minlength=len(weight)).clamp(min=1)
        weight = weight.clone()
        weight.register_hook(lambda grad: grad / counts[:, None])
    return F.embedding_bag(input, weight, *args, **kwargs)


def norm_samples(t, dtype):
    for power in (2, 3, math.inf) if dtype.is_floating_point else ():
        yield call(index(20, 3, 5), t(20, 6), max_norm=1.5, norm_type=power)
