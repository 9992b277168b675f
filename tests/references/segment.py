"""The segment ops, from JAX."""

from functools import partial

import torch

from conformance.samples import call, index
from references.jax_bridge import via_jax


def _from_jax(name, data, segment_ids, *args, **kwargs):
    import jax

    function = partial(getattr(jax.ops, name), **kwargs)
    return via_jax(lambda x: function(jax.numpy.asarray(x), segment_ids.numpy(), *args), data)


def _extreme(name, data, segment_ids, *args, mode=None, **kwargs):
    """JAX's derivative is infinite at a clipped id, so the ids are clipped first."""
    ids = segment_ids.clamp(0, args[0] - 1) if mode == "clip" else segment_ids
    return _from_jax(name, data, ids, *args, **kwargs)


segment_sum = partial(_from_jax, "segment_sum")
segment_max = partial(_extreme, "segment_max")
segment_min = partial(_extreme, "segment_min")


def segment_mean(data, *args, **kwargs):
    counts = segment_sum(torch.ones(data.shape, dtype=torch.int64), *args, **kwargs)
    return segment_sum(data, *args, **kwargs) / counts.clamp(min=1)


def segment_prod(data, segment_ids, *args, **kwargs):
    """JAX has no derivative where ids repeat, so it only says which rows each segment holds."""
    held = segment_sum(torch.eye(len(data)), segment_ids, *args, **kwargs).bool()
    held = held.view(*held.shape, *[1] * (data.ndim - 1))
    return torch.where(held, data, 1).prod(1).to(data.dtype)


def samples(t, dtype):
    def rows(*shape):
        return t(
            *shape, domain=(-1.5, 1.5) if dtype.is_floating_point or dtype.is_complex else None
        )

    yield call(rows(36, 16), torch.randperm(36) % 12)
    ids = index(14, 40) - 2  # some lie outside on either side
    yield call(rows(40, 2, 3), ids.int(), 9)
    yield call(rows(40), ids, 9, mode="clip")
    yield call(rows(40, 16), (2 * ids).sort().values, 20, True)
    yield call(rows(0, 3), ids[:0], 2, True)
    if dtype.is_floating_point:  # ties and zeros
        yield call(rows(40, 3).round(), ids, 12)
