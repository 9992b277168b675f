"""transformers' recurrent functions by our ops, under its names and with its parameters.

Each returns NotImplemented for a call that it leaves to transformers.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import baracuda_torch as bt

_ACTIVATIONS = {None: None, "silu": "silu", "swish": "silu"}
PACKING = ("cu_seqlens", "cu_seq_lens_q", "seq_idx")


def _boundaries(options: dict[str, Any]) -> Tensor | None:
    """Of packed sequences. `seq_idx` alone does not say how many there are: that is read back."""
    for name in PACKING[:2]:
        if options.get(name) is not None:
            return options[name]  # type: ignore[no-any-return]
    if (sequence := options.get("seq_idx")) is None:
        return None
    return F.pad(sequence[0].diff() != 0, (1, 1), value=True).nonzero()[:, 0]


def causal_conv1d_fn(
    hidden_states: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **options: Any,
) -> Any:
    if dilation != 1 or activation not in _ACTIVATIONS:
        return NotImplemented
    given = hidden_states, weight, bias, _ACTIVATIONS[activation]
    return bt.causal_conv1d(*given, cu_seqlens=_boundaries(options))


def causal_conv1d_update(
    hidden_states: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """transformers' state may hold more inputs than the width - 1 that count."""
    held, needed = conv_state.shape[-1], weight.shape[-1] - 1
    if held < needed or activation not in _ACTIVATIONS:
        return NotImplemented
    inputs = torch.cat([conv_state.to(hidden_states.dtype), hidden_states], -1)
    conv_state.copy_(inputs[..., -held:])
    given = hidden_states, weight, bias, _ACTIVATIONS[activation]
    return bt.causal_conv1d(*given, initial_state=inputs[..., held - needed : held])


def mamba_selective_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
    use_mambapy: bool = False,
    use_associative_scan: bool = False,
    initial_state: Tensor | None = None,
    **_: Any,
) -> Any:
    dt, B, C = (x.to(hidden_states.dtype) for x in (dt, B, C))
    z = z if z is None else z.to(hidden_states.dtype)
    given = hidden_states, dt, A, B, C, D, z, delta_bias, delta_softplus, return_last_state
    return bt.selective_scan(*given, initial_state=initial_state)


def mamba_selective_state_update(
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Any:
    x, dt, B, C = (t[..., None] for t in (hidden_states, dt, B, C))
    given = x, dt, A, B, C, D, z if z is None else z[..., None], dt_bias, dt_softplus, True
    y, last = mamba_selective_scan(*given, initial_state=_before_update(state))
    state.copy_(last)
    return y[..., 0]


def _before_update(state: Tensor) -> Tensor:
    """A backward pass would need it."""
    return state.clone() if torch.is_grad_enabled() else state


def mamba2_chunk_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: Any = (0.0, float("inf")),
    return_final_states: bool = False,
    **options: Any,
) -> Any:
    if options.get("z") is not None:
        return NotImplemented
    return bt.ssd_chunk_scan(
        *(hidden_states, dt, A, B, C, D, dt_bias, dt_softplus, tuple(dt_limit)),
        initial_state=initial_states,
        return_state=return_final_states,
        cu_seqlens=_boundaries(options),
    )


def mamba2_selective_state_update(
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Any:
    """`dt`, its bias and `A` are a head's own, which the caller has expanded."""
    if z is not None or dt_bias is None:
        return NotImplemented
    if dt.stride(2) or dt_bias.stride(1) or A.stride(1) or A.stride(2):
        return NotImplemented
    y, last = bt.ssd_chunk_scan(
        *(hidden_states[:, None], dt[:, None, :, 0], A[:, 0, 0], B[:, None], C[:, None]),
        *(D, dt_bias[:, 0], dt_softplus),
        initial_state=_before_update(state),
        return_state=True,
    )
    state.copy_(last)
    return y[:, 0]


def delta_rule_step(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **options: Any,
) -> Any:
    if query.shape[-1] > (128 if query.dtype == torch.float64 else 256):  # the op's limit
        return NotImplemented
    result = bt.gated_delta_rule(
        *(query, key.to(query.dtype), value.to(query.dtype), g, beta),
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        cu_seqlens=_boundaries(options),
    )
    return result if output_final_state else (result, None)


def delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **options: Any,
) -> Any:
    given = query, key, value, g, beta, initial_state, output_final_state, use_qk_l2norm_in_kernel
    return delta_rule_step(*given, **options)
