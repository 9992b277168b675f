"""PyTorch's pooling, with samples from a key, and with the infinite norms that older ones lack."""

import math

import torch.nn.functional as F

from references.random import unit_interval


def _fractional(pool, rank):
    def reference(input, *args, generator, _random_samples=None, **kwargs):
        if _random_samples is None:
            planes = (1, *input.shape[:-rank])[-2:]
            _random_samples = unit_interval(generator, (*planes, rank)).to(input.dtype)
        return pool(input, *args, _random_samples=_random_samples, **kwargs)

    return reference


def _norm(pool, max_pool):
    def reference(input, norm_type, kernel_size, stride=None, ceil_mode=False):
        if math.isfinite(norm_type):
            return pool(input, norm_type, kernel_size, stride, ceil_mode)
        sign = math.copysign(1, norm_type)
        return sign * max_pool(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)

    return reference


fractional_max_pool2d = _fractional(F.fractional_max_pool2d, 2)
fractional_max_pool3d = _fractional(F.fractional_max_pool3d, 3)
lp_pool1d = _norm(F.lp_pool1d, F.max_pool1d)
lp_pool2d = _norm(F.lp_pool2d, F.max_pool2d)
