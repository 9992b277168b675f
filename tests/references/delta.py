"""The gated delta rule as a plain recurrence, and its samples."""

import torch

from conformance.samples import call
from references.ssm import over_sequences


def _unit(x):
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


@over_sequences(1, 1, 1, 1, 1)
def gated_delta_rule(
    q, k, v, g, beta, scale=None, *, initial_state=None, output_final_state=False,
    use_qk_l2norm_in_kernel=False,
):  # fmt: skip
    dtype, wide = v.dtype, torch.promote_types(v.dtype, torch.float32)
    q, k, v, g, beta = (x.to(wide) for x in (q, k, v, g, beta))
    q, k = (_unit(q), _unit(k)) if use_qk_l2norm_in_kernel else (q, k)
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    q = q * (k.shape[3] ** -0.5 if scale is None else scale)
    state = v.new_zeros(len(v), *k.shape[2:], v.shape[3])
    state, outputs = state if initial_state is None else initial_state.to(wide), []
    decays = (g if g.ndim == 4 else g[..., None]).exp()
    for query, key, value, decay, rate in zip(*(x.unbind(1) for x in (q, k, v, decays, beta))):
        state = state * decay[..., None]
        error = value - torch.einsum("bhk,bhkv->bhv", key, state)
        state = state + torch.einsum("bh,bhk,bhv->bhkv", rate, key, error)
        outputs.append(torch.einsum("bhk,bhkv->bhv", query, state))
    return (torch.stack(outputs, 1) if outputs else v).to(
        dtype
    ), state if output_final_state else None


def as_they_are(outputs, arguments):
    """Holds the state to the precision of the output, since it sums 16-bit terms."""
    return outputs


def samples(t, dtype):
    def operands(batch, length, key_heads, heads, key_size, size, *channels):
        q, k = (t(batch, length, key_heads, key_size, domain=(-0.3, 0.3)) for _ in range(2))
        g = t(batch, length, heads, *channels, domain=(-0.2, 0))
        return q, k, t(batch, length, heads, size), g, t(batch, length, heads, domain=(0, 1))

    both = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    yield call(*operands(2, 70, 1, 2, 16, 8), initial_state=t(2, 2, 16, 8), **both)
    yield call(*operands(1, 5, 2, 2, 5, 3), 0.7)
    yield call(*operands(3, 1, 1, 2, 12, 20), initial_state=t(3, 2, 12, 20), **both)
    yield call(*operands(1, 70, 1, 2, 8, 8, 8), initial_state=t(1, 2, 8, 8), **both)
    bounds = torch.tensor([1, 4, 4, 75, 77])
    yield call(*operands(1, 80, 1, 1, 8, 8), initial_state=t(4, 1, 8, 8), cu_seqlens=bounds, **both)
    pool = {"state_pool": t(4, 2, 8, 8), "state_indices": torch.tensor([3, -1, 0])}
    yield call(*operands(3, 1, 2, 2, 8, 8, 8), **pool)
