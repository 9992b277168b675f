"""The layers of transformers' Llama, Mistral and Qwen."""

import inspect
import re
from typing import Any

import torch
from torch import Tensor, nn

import baracuda_torch as bt
from baracuda_torch.patching import activations, attention, loss, rotary
from baracuda_torch.patching.classes import Replacement, uncast, with_body, would_run
from baracuda_torch.patching.plain import are_plain, is_plain_linear, is_plain_parameter

_MODELS = "Qwen2Moe|Qwen3Moe|Qwen2|Qwen3|Llama|Mistral|Ministral"
_CLASS = re.compile(rf"transformers\.models\.\w+\.modeling_\w+\.(?:{_MODELS})([A-Z]\w+)")


def _has_plain_norm(norm: Any, *inputs: Tensor) -> bool:
    if not (is_plain_parameter(norm, "weight") and are_plain(*inputs)):
        return False
    return all(norm.weight.shape == x.shape[-1:] for x in inputs)


def _rms_norm(self: Any, hidden_states: Tensor) -> Any:
    if not _has_plain_norm(self, hidden_states):
        return None
    x, weight = hidden_states, self.weight
    if x.dtype != weight.dtype:
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
    with uncast(x):  # autocast would widen our result, and leaves transformers' as it is
        return bt.rms_norm(x, weight.shape, weight, self.variance_epsilon)


def _mlp(self: Any, x: Tensor, residual: Tensor | None = None) -> Any:
    activation = activations.activation_of(self.act_fn)
    projections = self.gate_proj, self.up_proj, self.down_proj
    plain = are_plain(x) and all(is_plain_linear(p) and p.bias is None for p in projections)
    if activation and plain:
        weights = self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight
        # Under autocast the residual stream may be wider than the products.
        if residual is not None and not torch.is_autocast_enabled(x.device.type):
            return bt.gated_mlp(x, *weights, residual, activation)
        y = bt.gated_mlp(x, *weights, None, activation)
    elif activation == "silu":
        gate, up = self.gate_proj(x), self.up_proj(x)
        y = self.down_proj(bt.silu_mul(gate, up) if are_plain(gate, up) else self.act_fn(gate) * up)
    else:
        y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return y if residual is None else residual + y


def _added_norm(norm: Any, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    """(norm(h), h) with h = residual + x"""
    fuses = (
        would_run(norm, _norm_methods)
        and _has_plain_norm(norm, x, residual)
        and x.shape == residual.shape
        and norm.weight.dtype == torch.promote_types(x.dtype, residual.dtype)
    )
    if not fuses:
        total = residual + x
        return norm(total), total
    with uncast(x):
        normed, total = bt.add_rms_norm(x, residual, norm.weight, norm.variance_epsilon)
    return normed, total


def _layer_methods(cls: Any) -> dict[str, Any]:
    """The first residual sum joins the norm that follows it, and the second the last product."""
    parameters = list(inspect.signature(cls.forward).parameters.values())[2:]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **dict(zip(defaults, args)), **kwargs}
        attended, _ = self.self_attn(hidden_states=self.input_layernorm(hidden_states), **given)
        x, residual = _added_norm(self.post_attention_layernorm, attended, hidden_states)
        if would_run(self.mlp, _mlp_methods) and are_plain(residual) and x.dtype == residual.dtype:
            return _mlp(self.mlp, x, residual)
        return residual + self.mlp(x)

    return {"forward": with_body(cls.forward, forward)}


def _norm_methods(cls: Any) -> dict[str, Any]:
    return {"forward": _rms_norm}


def _mlp_methods(cls: Any) -> dict[str, Any]:
    return {"forward": _mlp}


_REPLACEMENTS = {
    "RMSNorm": Replacement("rms_norm", _norm_methods),
    "MLP": Replacement("gated_mlp", _mlp_methods),
    "RotaryEmbedding": Replacement(None, rotary.methods),
    "Attention": Replacement("rope", attention.methods),
    "DecoderLayer": Replacement("add_rms_norm", _layer_methods),
    "ForCausalLM": Replacement("linear_cross_entropy", loss.methods),
}


def replacement(source: type, module: nn.Module) -> Replacement | None:
    match = _CLASS.fullmatch(f"{source.__module__}.{source.__name__}")
    if not match or (match[1] == "MLP" and not activations.is_known(module.act_fn)):
        return None
    return _REPLACEMENTS.get(match[1])
