"""A decoder's attention. It keeps its own code, and so its cache, masks and attention kernel."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_torch.patching.classes import StandIn, definer, rebound
from baracuda_torch.patching.plain import are_plain, is_plain_linear, is_unhooked
from baracuda_torch.patching.rotary import rotation


def _projected(module: Any, x: Tensor, parts: list[Any]) -> StandIn:
    """The module with its q, k and v made already, by one op. Its backward pass has two matrix
    products for six, and no sums of the input's gradients."""
    weight = [part.weight for part in parts]
    bias = None if parts[0].bias is None else [part.bias for part in parts]
    heads = [len(matrix) // module.head_dim for matrix in weight[:2]]
    q, k, v = bt.qkv_projection(x, weight, heads[0], heads[1], bias)
    return StandIn(
        module,
        q_proj=lambda _: q.transpose(1, 2),
        k_proj=lambda _: k.transpose(1, 2),
        v_proj=lambda _: v.transpose(1, 2),
    )


def _train_alike(parts: list[Any]) -> bool:
    """The op gains only in the backward pass, where it treats the weights as one."""
    return (
        torch.is_grad_enabled()
        and all(is_plain_linear(part) and part.weight.requires_grad for part in parts)
        and len({part.bias is None for part in parts}) == 1
        and parts[1].weight.shape == parts[2].weight.shape
    )


class _AttentionFunctions:
    """Finds the function that `home` has now, and hands it the real module."""

    def __init__(self, home: ModuleType) -> None:
        self.home = home

    def get_interface(self, name: str, _: Any) -> Callable[..., Any]:
        eager = self.home.eager_attention_forward
        function = self.home.ALL_ATTENTION_FUNCTIONS.get_interface(name, eager)

        def attend(module: Any, *args: Any, **kwargs: Any) -> Any:
            real = module.stands_for if isinstance(module, StandIn) else module
            return function(real, *args, **kwargs)

        return attend


def methods(cls: Any) -> dict[str, Any]:
    home = sys.modules[definer(cls).__module__]
    attend = rebound(
        cls.forward,
        apply_rotary_pos_emb=rotation(home),
        ALL_ATTENTION_FUNCTIONS=_AttentionFunctions(home),
    )

    def forward(self: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        # Where `kernelize` puts its choice for this module's rotary embedding.
        if not all(is_unhooked(each) for each in getattr(self, "_kernel_funcs", {}).values()):
            return None
        parts = [self.q_proj, self.k_proj, self.v_proj]
        fuses = are_plain(hidden_states) and hidden_states.ndim == 3 and _train_alike(parts)
        module = _projected(self, hidden_states, parts) if fuses else self
        return attend(module, hidden_states, *args, **kwargs)

    return {"forward": forward}
