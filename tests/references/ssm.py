"""The state-space ops as plain recurrences, a step at a time, and their samples."""

from inspect import signature
from itertools import pairwise

import torch
import torch.nn.functional as F

from conformance.samples import call


def _wide(*tensors):
    dtype = torch.promote_types(tensors[0].dtype, torch.float32)
    return [x if x is None else x.to(dtype) for x in tensors]


def _softplus(x):
    return torch.logaddexp(x, torch.zeros_like(x))


def over_sequences(*axes):
    """Adds packed sequences and a pool to a recurrence over a batch, by calling it for each
    sequence. `axes` are those of time in its first arguments, and the output's is the first's."""

    def decorate(plain):
        flag = next(
            name for name in signature(plain).parameters if name.startswith(("return", "output"))
        )

        def extended(*given, cu_seqlens=None, state_pool=None, state_indices=None, **options):
            named = signature(plain).bind(*given, **options).arguments
            timed = {name: axis for name, axis in zip(signature(plain).parameters, axes) if axis}
            wanted, before = named.pop(flag, False), named.pop("initial_state", None)
            if state_pool is not None:
                padded = torch.cat([state_pool, torch.zeros_like(state_pool[:1])])
                before = padded[state_indices]
            if cu_seqlens is None:
                y, after = plain(**named, initial_state=before, **{flag: True})
            else:
                bounds, ys, states = cu_seqlens.tolist(), [], []
                for i, (first, end) in enumerate(pairwise(bounds)):
                    piece = {
                        name: x.narrow(timed[name], first, end - first)
                        for name, x in named.items()
                        if name in timed and x is not None
                    }
                    start = None if before is None else before[i : i + 1]
                    y, state = plain(**{**named, **piece}, initial_state=start, **{flag: True})
                    ys.append(y.movedim(axes[0], -1)), states.append(state)
                margins = bounds[0], next(iter(named.values())).shape[axes[0]] - bounds[-1]
                y, after = F.pad(torch.cat(ys, -1), margins).movedim(-1, axes[0]), torch.cat(states)
            if state_pool is not None:
                real = state_indices >= 0
                state_pool[state_indices[real]] = after[real].detach().to(state_pool.dtype)
            return y, after if wanted else None

        return extended

    return decorate


@over_sequences(-1)
def causal_conv1d(x, weight, bias=None, activation=None, *, initial_state=None, return_state=False):
    channels, width = weight.shape
    if initial_state is None:
        initial_state = x.new_zeros(len(x), channels, width - 1)
    padded = torch.cat([initial_state, x], 2)
    bias = None if bias is None else bias.to(x)
    y = F.conv1d(F.pad(padded, (0, 1)), weight[:, None].to(x), bias, groups=channels)[..., :-1]
    return F.silu(y) if activation else y, padded[..., x.shape[2] :] if return_state else None


@over_sequences(-1, -1, None, -1, -1, None, -1)
def selective_scan(
    u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False,
    return_last_state=False, *, initial_state=None,
):  # fmt: skip
    dtype = u.dtype
    u, dt, A, B, C, D, z, bias, h = _wide(u, delta, A, B, C, D, z, delta_bias, initial_state)
    dt = dt if bias is None else dt + bias[:, None]
    dt = _softplus(dt) if delta_softplus else dt
    B, C = (x[:, None] if x.ndim == 3 else x for x in (B, C))
    B, C = (x.repeat_interleave(u.shape[1] // x.shape[1], 1) for x in (B, C))
    h, ys = A.new_zeros(len(u), *A.shape) if h is None else h, []
    for step, given, into, out in zip(*(x.unbind(-1) for x in (dt, u, B, C))):
        h = torch.exp(step[..., None] * A) * h + (step * given)[..., None] * into
        ys.append((h * out).sum(-1))
    y = (torch.stack(ys, -1) if ys else u) + (0 if D is None else D[:, None] * u)
    return (y if z is None else y * F.silu(z)).to(dtype), h if return_last_state else None


@over_sequences(1, 1, None, 1, 1)
def ssd_chunk_scan(
    x, dt, A, B, C, D=None, dt_bias=None, dt_softplus=False, dt_limit=None, *,
    initial_state=None, return_state=False,
):  # fmt: skip
    dtype, heads = x.dtype, x.shape[2]
    x, dt, A, B, C, D, bias, h = _wide(x, dt, A, B, C, D, dt_bias, initial_state)
    dt = dt if bias is None else dt + bias
    dt = _softplus(dt) if dt_softplus else dt
    dt = dt if dt_limit is None else dt.clamp(*dt_limit)
    B, C = (mixing.repeat_interleave(heads // B.shape[2], 2) for mixing in (B, C))
    h, ys = x.new_zeros(len(x), *x.shape[2:], B.shape[3]) if h is None else h, []
    for step, given, into, out in zip(*(sequence.unbind(1) for sequence in (dt, x, B, C))):
        term = torch.einsum("bh,bhp,bhn->bhpn", step, given, into)
        h = torch.exp(step * A)[..., None, None] * h + term
        ys.append(torch.einsum("bhpn,bhn->bhp", h, out))
    y = (torch.stack(ys, 1) if ys else x) + (0 if D is None else D.reshape(heads, -1) * x)
    return y.to(dtype), h if return_state else None


def _rates(t, *shape):
    return t(*shape, domain=(-2, -0.02))


def selective_samples(t, dtype):
    def every_option(batch, channels, length, *mixing):
        u, delta, z = (t(batch, channels, length) for _ in range(3))
        B, C = (t(batch, *mixing, length) for _ in range(2))
        A, state = _rates(t, channels, mixing[-1]), t(batch, channels, mixing[-1])
        return call(u, delta, A, B, C, t(channels), z, t(channels), True, True, initial_state=state)

    yield every_option(2, 3, 24, 4)
    yield every_option(3, 5, 1, 4)
    yield every_option(4, 2, 5, 2, 3)
    yield every_option(16, 10, 9, 1)  # a block takes its channels in two rounds
    u, delta, B, C = (t(1, 2, 5) for _ in range(4))
    optional = {"delta_bias": t(2), "initial_state": t(1, 2, 2)}
    yield call(u, delta, _rates(t, 2, 2), B, C, delta_softplus=True, **optional)
    delta = t(1, 18, 301, domain=(0, 0.1))
    yield call(t(1, 301, 18).mT, delta, _rates(t, 18, 2), t(1, 2, 2, 301), t(1, 2, 2, 301))
    packed = every_option(1, 2, 280, 2, 3)
    yield call(*packed.args, initial_state=t(4, 2, 3), cu_seqlens=torch.tensor([1, 4, 4, 259, 277]))
    pool = {"state_pool": t(4, 2, 4), "state_indices": torch.tensor([3, -1, 0])}
    yield call(*every_option(3, 2, 1, 4).args[:-1], **pool)
    pool = {"state_pool": t(4, 2, 4), "state_indices": torch.tensor([-1, 1, 2]).int()}
    yield call(*every_option(1, 2, 9, 4).args, cu_seqlens=torch.tensor([0, 2, 2, 9]).int(), **pool)


def ssd_samples(t, dtype):
    def tensors(batch, length, heads, size, groups, states):
        x, dt = t(batch, length, heads, size), t(batch, length, heads, domain=(0, 0.2))
        return x, dt, _rates(t, heads), *(t(batch, length, groups, states) for _ in range(2))

    yield call(*tensors(2, 70, 3, 8, 1, 16), t(3), t(3) - 2, True)
    yield call(*tensors(2, 1, 1, 8, 1, 8), initial_state=t(2, 1, 8, 8), return_state=True)
    yield call(*tensors(3, 1, 4, 5, 2, 72), t(4, 5), t(4), True, (0.6, 0.9))
    yield call(*tensors(1, 9, 4, 5, 2, 3), t(4, 5), dt_limit=(0.05, 0.15))
    yield call(*tensors(1, 270, 1, 8, 1, 8), initial_state=t(1, 1, 8, 8), return_state=True)
    yield call(*tensors(1, 9, 1, 72, 1, 72), t(1))  # several parts of the state
    packed = {"cu_seqlens": torch.tensor([1, 4, 4, 270, 277]), "return_state": True}
    yield call(*tensors(1, 280, 2, 8, 1, 8), t(2), initial_state=t(4, 2, 8, 8), **packed)
    pool = {"state_pool": t(4, 2, 8, 8), "state_indices": torch.tensor([3, -1, 0])}
    yield call(*tensors(3, 1, 2, 8, 1, 8), **pool)
    pool = {"state_pool": t(4, 2, 8, 8), "state_indices": torch.tensor([-1, 1, 2]).int()}
    yield call(*tensors(1, 9, 2, 8, 1, 8), cu_seqlens=torch.tensor([0, 2, 2, 9]).int(), **pool)
