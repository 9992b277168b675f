"""A decoder's attention. It keeps its own code, and so its cache, masks and attention kernel."""

from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_torch.patching.classes import is_plain_linear, rebound, with_signature


def _rotated(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    """q and k are [batch, heads, tokens, size]; cos and sin [batch or 1, tokens, size], with each
    angle in both halves."""
    batch, tokens, size = cos.shape
    cos, sin = (table.reshape(batch * tokens, size)[:, : size // 2] for table in (cos, sin))
    rows = None if batch == 1 else torch.arange(batch * tokens, device=q.device).view(batch, tokens)
    return tuple(bt.rope(x.transpose(1, 2), cos, sin, rows).transpose(1, 2) for x in (q, k))


class _Projected:
    """Stands for an attention module whose q, k and v are made already, by one op. Its backward
    pass has two matrix products for six, and no sums of the input's gradients."""

    def __init__(self, module: Any, x: Tensor, parts: list[Any]) -> None:
        weight = bt.cat([part.weight for part in parts])
        bias = None if parts[0].bias is None else bt.cat([part.bias for part in parts])
        heads = [part.out_features // module.head_dim for part in parts[:2]]
        q, k, v = bt.qkv_projection(x, weight, heads[0], heads[1], bias)
        self.unprojected = module
        self.q_proj = lambda _: q.transpose(1, 2)
        self.k_proj = lambda _: k.transpose(1, 2)
        self.v_proj = lambda _: v.transpose(1, 2)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unprojected, name)


def _train_alike(parts: list[Any]) -> bool:
    """Stacking the weights is a copy, which only their backward pass repays."""
    trained = all(is_plain_linear(part) and part.weight.requires_grad for part in parts)
    return torch.is_grad_enabled() and trained and len({part.bias is None for part in parts}) == 1


def methods(cls: Any) -> dict[str, Any]:
    attend = rebound(cls.forward, apply_rotary_pos_emb=_rotated)

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        parts = [self.q_proj, self.k_proj, self.v_proj]
        fuses = hidden_states.ndim == 3 and _train_alike(parts)
        module = _Projected(self, hidden_states, parts) if fuses else self
        return attend(module, hidden_states, *args, **kwargs)

    return {"forward": with_signature(cls.forward, forward)}
