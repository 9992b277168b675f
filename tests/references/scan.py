"""PyTorch's scans, with `reverse`, and samples that reach each path of the scan kernels."""

import torch
from torch.utils._pytree import tree_map

from conformance.samples import call


def _reversible(scan):
    def reference(input, dim, *, reverse=False, **kwargs):
        if not reverse or not input.ndim:
            return scan(input, dim, **kwargs)
        flipped = tree_map(lambda x: x.flip(dim), scan(input.flip(dim), dim, **kwargs))
        if torch.is_tensor(flipped):
            return flipped
        return flipped[0], input.shape[dim] - 1 - flipped[1]

    return reference


cumsum = _reversible(torch.cumsum)
cumprod = _reversible(torch.cumprod)
cummax = _reversible(torch.cummax)
cummin = _reversible(torch.cummin)
logcumsumexp = _reversible(torch.logcumsumexp)


def samples(t, dtype):
    yield call(t(5, 24), 1)
    yield call(t(3, 1000), -1, reverse=True)
    yield call(t(2, 9001), 1)  # several tiles a line
    yield call(t(300, 72), 0)  # several rounds a strip
    yield call(t(2100, 3), 0, reverse=True)  # several chunks a line


def factors(t, dtype):
    """Near 1 in size, so that long products stay in range, and with some zeros."""
    for sample in samples(t, dtype):
        x, dim = sample.args
        if dtype.is_floating_point or dtype.is_complex:
            x = x.sgn() * (1 + t(*x.shape) / 64)
        x[1, 1::9] = 0
        yield call(x, dim, **sample.kwargs)
