"""References for the indexing family."""

import torch


def scatter(input, dim, index, src=None, *, value=None, reduce=None):
    """torch.scatter, through ops that have a gradient where `reduce` is given."""
    src = value if src is None else src
    if not torch.is_tensor(src):
        src = torch.full(index.shape, src, dtype=input.dtype)
    elif src.ndim == index.ndim and index.numel():
        src = src[tuple(map(slice, index.shape))]
    if reduce == "multiply":
        return torch.scatter_reduce(input, dim, index, src, "prod")
    return (torch.scatter_add if reduce else torch.scatter)(input, dim, index, src)
