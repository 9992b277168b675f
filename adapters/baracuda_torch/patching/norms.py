"""The norms of torch.nn. Each keeps its own code, which finds our ops in the place of `F`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

import baracuda_torch as bt
from baracuda_torch.patching.classes import Replacement, StandIn, definer, rebound
from baracuda_torch.patching.plain import Original, are_plain


def _ours_unless_replaced(name: str) -> Callable[..., Any]:
    public, native = Original(F, name), Original(torch, name)

    def norm(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in args[1:] if isinstance(x, Tensor)]
        fuses = public.is_in_place() and native.is_in_place() and are_plain(args[0], *tensors)
        # A compiler fuses PyTorch's norm with the ops around it.
        return getattr(bt if fuses and not torch.compiler.is_compiling() else F, name)(
            *args, **kwargs
        )

    return norm


_NORMS = ("layer_norm", "rms_norm", "group_norm", "batch_norm", "instance_norm")
_FUNCTIONAL = StandIn(F, **{name: _ours_unless_replaced(name) for name in _NORMS})
_LOCAL_RESPONSE = Original(F, "local_response_norm")


def _through_ours(cls: Any) -> dict[str, Any]:
    name = "_apply_instance_norm" if issubclass(cls, _InstanceNorm) else "forward"
    return {name: rebound(getattr(cls, name), F=_FUNCTIONAL)}


def _local_response(self: nn.LocalResponseNorm, input: Tensor) -> Any:
    """input / (k + alpha * the mean square of `size` neighbouring channels) ^ beta"""
    if not (_LOCAL_RESPONSE.is_in_place() and are_plain(input)):
        return None
    if input.ndim < 3 or not input.numel():
        return None
    squares = bt.square(input).flatten(2).unsqueeze(1)
    padded = bt.pad(squares, (0, 0, self.size // 2, (self.size - 1) // 2))
    means = bt.avg_pool2d(padded, (self.size, 1), 1).reshape(input.shape)
    return bt.div(input, bt.pow(bt.affine(means, self.alpha, self.k), self.beta))


def _local_response_methods(cls: Any) -> dict[str, Any]:
    return {"forward": _local_response}


_REPLACEMENTS: dict[type, Replacement] = {
    nn.LayerNorm: Replacement("layer_norm", _through_ours),
    nn.RMSNorm: Replacement("rms_norm", _through_ours),
    nn.GroupNorm: Replacement("group_norm", _through_ours),
    _BatchNorm: Replacement("batch_norm", _through_ours),
    _InstanceNorm: Replacement("instance_norm", _through_ours),
    nn.LocalResponseNorm: Replacement("avg_pool2d", _local_response_methods),
}


def replacement(module: nn.Module) -> Replacement | None:
    return _REPLACEMENTS.get(definer(type(module)))
