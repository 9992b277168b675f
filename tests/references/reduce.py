"""Reductions to a size, from PyTorch's own, and samples that reach each path of the kernels."""

import torch

from conformance.samples import call


def _to_size(reduction):
    def reference(input, size):
        for dim, wanted in enumerate((1,) * (input.ndim - len(size)) + size):
            if wanted == 1:
                input = reduction(input, dim, True)
        return input.reshape(size)

    return reference


amax_to_size = _to_size(torch.amax)
amin_to_size = _to_size(torch.amin)
prod_to_size = _to_size(torch.prod)


def sizes(t, dtype):
    yield call(t(3, 4, 8), (3, 1, 8))
    yield call(t(2, 3, 4), (3, 1))
    yield call(t(5), ())


def long_axes(t, dtype):
    yield call(t(3, 9001), 1)
    yield call(t(2100, 24), 0)
    yield call(t(70, 5, 33), 1, True)
    yield call(t(300, 130), -1)
    yield call(t(20011))


def ties(t, dtype):
    few = torch.int8 if dtype.is_signed or dtype.itemsize == 1 else torch.uint8
    yield call(t(5, 72, dtype=few).to(dtype), 1)
    yield call(t(2100, 24, dtype=few).to(dtype), 0, True)
    yield call(t(20011, dtype=few).to(dtype))
