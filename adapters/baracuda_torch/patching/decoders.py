"""The layers of transformers' Llama, Mistral and Qwen.

A fused op stands in for several modules only while they are plain. That is asked at each call,
since adapters, quantisers and hooks may arrive after the patch.
"""

import re
from typing import Any

import torch
from torch import Tensor, nn

import baracuda_torch as bt
from baracuda_torch.patching import attention, loss
from baracuda_torch.patching.classes import (
    Replacement,
    is_patched,
    is_plain_linear,
    is_unhooked,
    with_signature,
)

_MODELS = "Qwen2Moe|Qwen3Moe|Qwen2|Qwen3|Llama|Mistral|Ministral"
_CLASS = re.compile(rf"transformers\.models\.\w+\.modeling_\w+\.(?:{_MODELS})([A-Z]\w+)")
# The class of an MLP's `act_fn` -> `activation` of gated_mlp.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "ReLU": "relu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
}


def _rms_norm(self: Any, hidden_states: Tensor) -> Any:
    x = hidden_states.to(torch.promote_types(hidden_states.dtype, self.weight.dtype))
    return bt.rms_norm(x, self.weight.shape, self.weight, self.variance_epsilon)


def _mlp(self: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    activation = _ACTIVATIONS.get(type(self.act_fn).__name__) if is_unhooked(self.act_fn) else None
    projections = self.gate_proj, self.up_proj, self.down_proj
    if activation and all(is_plain_linear(p) and p.bias is None for p in projections):
        weights = self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight
        # Under autocast the residual stream stays wider than the products.
        if residual is None or not torch.is_autocast_enabled(x.device.type):
            return bt.gated_mlp(x, *weights, residual, activation)
        return residual + bt.gated_mlp(x, *weights, None, activation)
    gate, up = self.gate_proj(x), self.up_proj(x)
    y = self.down_proj(bt.silu_mul(gate, up) if activation == "silu" else self.act_fn(gate) * up)
    return y if residual is None else residual + y


def _runs(module: nn.Module, forward: Any) -> bool:
    return is_patched(module) and type(module).forward is forward and is_unhooked(module)


def _layer_methods(cls: Any) -> dict[str, Any]:
    """The first residual sum joins the norm that follows it, and the second the last product."""

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        norm = self.post_attention_layernorm
        if args or not _runs(norm, _rms_norm) or norm.weight.dtype != hidden_states.dtype:
            return cls.forward(self, hidden_states, *args, **kwargs)
        kwargs = {"attention_mask": None, **kwargs}
        attended, _ = self.self_attn(hidden_states=self.input_layernorm(hidden_states), **kwargs)
        x, residual = bt.add_rms_norm(attended, hidden_states, norm.weight, norm.variance_epsilon)
        return self.mlp(x, residual) if _runs(self.mlp, _mlp) else residual + self.mlp(x)

    return {"forward": with_signature(cls.forward, forward)}


def _norm_methods(cls: Any) -> dict[str, Any]:
    return {"forward": _rms_norm}


def _mlp_methods(cls: Any) -> dict[str, Any]:
    return {"forward": _mlp}


_REPLACEMENTS = {
    "RMSNorm": Replacement("rms_norm", _norm_methods),
    "MLP": Replacement("gated_mlp", _mlp_methods),
    "Attention": Replacement("rope", attention.methods),
    "DecoderLayer": Replacement("add_rms_norm", _layer_methods),
    "ForCausalLM": Replacement("linear_cross_entropy", loss.methods),
}


def replacement(source: type, module: nn.Module) -> Replacement | None:
    match = _CLASS.fullmatch(f"{source.__module__}.{source.__name__}")
    if not match or (match[1] == "MLP" and type(module.act_fn).__name__ not in _ACTIVATIONS):
        return None
    return _REPLACEMENTS.get(match[1])
