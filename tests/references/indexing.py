"""References for the indexing family."""

import torch

from conformance.samples import call, index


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


def scatter_reduce_samples(t, dtype):
    """Rows with ties and zeros, for each reduction that the dtype has."""
    if dtype == torch.bool:
        return
    rows = index(6, 14, 1).expand(14, 8)
    for reduce in ("mean", "prod", "amax", "amin"):
        input, src = (t(size, 8, domain=(-2, 2)).double().round().to(dtype) for size in (7, 14))
        yield call(input, 0, rows, src, reduce, include_self=reduce != "amin")
