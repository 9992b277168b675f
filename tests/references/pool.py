"""PyTorch's pooling, with samples from a key and the infinite norms that older ones lack; JAX's."""

import math

import torch
import torch.nn.functional as F
from torch.testing._internal.common_utils import DeterministicGuard

from conformance.samples import call, index
from references.jax_bridge import via_jax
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


def _unpool(function):
    """PyTorch's refuses to run where determinism is asked for, and needs dense indices."""

    def reference(input, indices, *args, **kwargs):
        with DeterministicGuard(False):
            return function(input, indices.contiguous(), *args, **kwargs)

    return reference


max_unpool1d, max_unpool2d, max_unpool3d = map(
    _unpool, (F.max_unpool1d, F.max_unpool2d, F.max_unpool3d)
)
fractional_max_pool2d = _fractional(F.fractional_max_pool2d, 2)
fractional_max_pool3d = _fractional(F.fractional_max_pool3d, 3)
lp_pool1d = _norm(F.lp_pool1d, F.max_pool1d)
lp_pool2d = _norm(F.lp_pool2d, F.max_pool2d)


def reduce_window(operand, init_value, computation, window_dimensions, *options):
    """JAX's values. It has no gradient for products or dilated extremes, so PyTorch finds that
    from the elements that JAX puts in each window."""
    from jax import lax

    def by_jax(*arrays):
        return lax.reduce_window(
            *map(lax.stop_gradient, arrays), getattr(lax, computation), window_dimensions, *options
        )

    start = torch.as_tensor(init_value, dtype=operand.dtype)
    values = via_jax(by_jax, operand.detach(), start.detach())
    if not operand.requires_grad or not values.numel():
        return values
    # Summing a one-hot operand tells which windows hold that element.
    basis = torch.eye(operand.numel(), dtype=torch.float64).view(-1, *operand.shape)
    holds = via_jax(lambda xs: _window_sums(xs, window_dimensions, options), basis).movedim(0, -1)
    absent = {"add": 0, "mul": 1, "max": -math.inf, "min": math.inf}[computation]
    terms = torch.where(holds != 0, operand.flatten(), absent)
    terms = torch.cat([terms, start.expand(*values.shape, 1)], -1)
    total = getattr(terms, {"add": "sum", "mul": "prod"}.get(computation, computation))(-1)
    total = total if torch.is_tensor(total) else total.values
    return values + torch.where(total.isfinite(), total - total.detach(), 0)


def _window_sums(operands, window_dimensions, options):
    import jax

    def sums(x):
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, window_dimensions, *options)

    return jax.vmap(sums)(operands)


def window_samples(t, dtype):
    total = "max" if dtype == torch.bool else "add"
    yield call(t(2, 8, 7, 8), 0, total, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    yield call(t(5, 6), t(), total, (2, 3), (2, 1), [(1, 2), (-3, 0)], (1, 3), (2, 2))
    yield call(t(3, 2), 0, total, (5, 1), None, [(0, 0), (-2, -1)])
    if dtype.is_floating_point:
        ties, cuts = index(3, 2, 3, 8, 9).to(dtype), [(0, 1), (-1, 0), (2, 0), (1, -1)]
        yield call(ties, -math.inf, "max", (1, 1, 3, 2), (1, 1, 2, 1), "SAME")
        yield call(t(3, 4, 3, 5), math.inf, "min", (2, 1, 2, 3), None, cuts)
        yield call(t(5, 6), 0.5, "max", (2, 3), (2, 1), "SAME_LOWER", (2, 1), (1, 2))
        yield call(t(4, 7), 1, "mul", (2, 3), (1, 2), "SAME")
        yield call(index(9, 4, 7) - 9, -(2**63), "max", (2, 3), (1, 1), "SAME", None, (2, 1))
