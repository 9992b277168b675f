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


def _at(input, dim, keepdim, indices, theirs):
    """The elements at `indices`, which keep the axis. They must be PyTorch's values."""
    values = input.gather(dim, indices)
    torch.testing.assert_close(values, theirs.values, rtol=0, atol=0, equal_nan=True)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def kthvalue(input, k, dim=-1, keepdim=False):
    theirs = torch.kthvalue(input, k, dim, True)
    order = torch.argsort(input, dim=dim, stable=True)
    return _at(input, dim, keepdim, order.narrow(dim, k - 1, 1) if input.ndim else order, theirs)


def mode(input, dim=-1, keepdim=False):
    theirs = torch.mode(input, dim, True)
    places = (input == theirs.values).cumsum(dim).argmax(dim, keepdim=True)
    return _at(input, dim, keepdim, places, theirs)
