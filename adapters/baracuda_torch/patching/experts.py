"""`experts_implementation="baracuda"`."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations import moe

import baracuda_torch as bt
from baracuda_torch.patching.classes import lowered
from baracuda_torch.patching.gates import Gate, gate_of
from baracuda_torch.patching.plain import are_plain, is_unobserved


def _projection(experts: Any, name: str) -> tuple[Tensor, Tensor | None]:
    """(experts, outputs, inputs), and the bias."""
    weight = getattr(experts, name)
    bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
    return weight.mT if experts.is_transposed else weight, bias


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor) -> Tensor:
    """A row for each choice of each token."""
    y: Tensor = bt.moe_gemm(x, weight.to(x.dtype), ids)
    return (y if bias is None else y + bias[ids].to(y.dtype)).flatten(0, 1)


def _gate(experts: Any, up: Tensor) -> Gate | None:
    """None unless `moe_mlp` is the whole layer."""
    if getattr(experts, "has_post_expert_norm", False) or not getattr(experts, "has_gate", True):
        return None
    return gate_of(experts, up.shape[1])


def _up(experts: Any) -> tuple[Tensor, Tensor | None]:
    return _projection(experts, "gate_up_proj" if getattr(experts, "has_gate", True) else "up_proj")


def op_of(experts: Any) -> str:
    return "moe_mlp" if _gate(experts, _up(experts)[0]) else "moe_gemm"


def forward(self: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
    """For transformers' ExpertsInterface."""
    x, ids, weights = hidden_states, top_k_index, top_k_weights
    up, up_bias = _up(self)
    down, down_bias = _projection(self, "down_proj")
    if not (are_plain(x, ids, weights, up, down, up_bias, down_bias) and is_unobserved()):
        return moe.grouped_mm_experts_forward(self, x, ids, weights)

    if gate := _gate(self, up):
        activation, alpha, limit, interleaved = gate
        given = x, up, down, ids, weights, up_bias, down_bias, activation
        y = bt.moe_mlp(*given, alpha=alpha, limit=limit, interleaved=interleaved)
        return y.to(x.dtype)

    x = lowered(x)
    elsewhere = ids == len(up)  # under expert parallelism
    ids = ids.masked_fill(elsewhere, -1)
    activation = self._apply_gate if getattr(self, "has_gate", True) else self.act_fn
    h = activation(_product(x, up, up_bias, ids))
    y = _product(h.to(x.dtype).unflatten(0, ids.shape), down, down_bias, ids)
    if getattr(self, "has_post_expert_norm", False):
        y = self._apply_post_expert_norm(y, ids.clamp(min=0).flatten())
    places = torch.arange(len(y), device=y.device).view(ids.shape)
    return bt.moe_unpermute(y, places, weights.masked_fill(elsewhere, 0)).to(hidden_states.dtype)
