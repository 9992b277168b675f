"""The softmax family's ops that PyTorch lacks, or draws other noise for."""

import torch

from references.random import fractions


def sparsemax(input, dim=-1):
    """By sorting, as in Martins and Astudillo (2016)."""
    if not input.numel():
        return input.clone()
    x = torch.atleast_1d(input).movedim(dim, -1)
    ordered = x.sort(descending=True).values
    ranks = torch.arange(1, x.shape[-1] + 1)
    support = (1 + ranks * ordered > ordered.cumsum(-1)).sum(-1, keepdim=True)
    tau = (ordered.cumsum(-1).gather(-1, support - 1) - 1) / support
    return (x - tau).relu().movedim(-1, dim).reshape(input.shape)


def gumbel_softmax(logits, tau=1, hard=False, eps=1e-10, dim=-1, *, generator):
    uniform = fractions(generator, logits.shape, 32, 23, 0.5)
    soft = ((logits - (-uniform.log()).log()) / tau).softmax(dim).to(logits.dtype)
    if not hard:
        return soft
    return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1) + (soft - soft.detach())
