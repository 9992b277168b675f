"""References of the sort family. Where PyTorch leaves ties open, a stable sort settles them."""

import torch


def topk(input, k, dim=-1, largest=True, sorted=True):
    if not input.ndim:
        return torch.topk(input, k, dim, largest)
    values, indices = torch.sort(input, dim=dim, descending=largest, stable=True)
    values, indices = values.narrow(dim, 0, k), indices.narrow(dim, 0, k)
    if input.dtype != torch.bool:
        theirs = torch.topk(input, k, dim, largest).values
        torch.testing.assert_close(values, theirs, rtol=0, atol=0, equal_nan=True)
    return values, indices
