"""What `rewriting` puts into a graph. AOTAutograd traces through these."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import baracuda_torch as bt
from baracuda_torch.routing.recording import REFUSALS


def conformed(x: Tensor, dtype: torch.dtype, order: tuple[int, ...]) -> Tensor:
    """With the dtype and the layout of what it replaces, of which the graph may take views."""
    x = x.to(dtype)
    if not (dense := x.permute(order)).is_contiguous():
        return dense.contiguous().permute(sorted(range(x.ndim), key=order.__getitem__))
    return x


def function(name: str, arguments: dict[str, Any]) -> Any:
    """Ours has the parameters of PyTorch's."""
    try:
        return getattr(bt, name)(**arguments)
    except REFUSALS:
        return getattr(F, name)(**arguments)


def rms_norm(x: Tensor, weight: Tensor | None, epsilon: float, dtype: torch.dtype) -> Any:
    with torch._C._DisableAutocast():
        return bt.rms_norm(x.to(torch.promote_types(x.dtype, dtype)), x.shape[-1:], weight, epsilon)


def rotate_half(x: Tensor) -> Any:
    """As a flip, which is its own gradient. That of two slices is two padded tensors and a sum."""
    sign = torch.arange(-1, 2, 2, dtype=x.dtype, device=x.device)[:, None]
    return (x.unflatten(-1, (2, -1)).flip(-2) * sign).flatten(-2)


def gated_mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, activation: str) -> Any:
    return bt.gated_mlp(x, gate, up, down, None, activation)


def projections(x: Tensor, weights: list[Tensor], biases: list[Tensor] | None) -> list[Tensor]:
    made = bt.qkv_projection(x, [*weights], len(weights[0]) // len(weights[1]), 1, biases)
    return [part.transpose(1, 2).flatten(2) for part in made]


def head_loss(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    indices: Sequence[Any],
    scale: float,
    cap: float | None,
    options: dict[str, Any],
) -> Any:
    for index in indices:
        x = x[index]
    more: Any = {"linear_bias": bias, "logit_scale": scale, "softcap": cap, "widen": True}
    return bt.linear_cross_entropy(
        x.reshape(-1, x.shape[-1]), weight, **{"ignore_index": -100, **options}, **more
    )


def spatial_mean(x: Tensor) -> Tensor:
    return x.mean((-2, -1), keepdim=True)
