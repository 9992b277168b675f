"""The norms of torch.nn. Each keeps its own code, which finds our ops in the place of `F`."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

import baracuda_torch as bt
from baracuda_core.errors import require
from baracuda_torch.patching.classes import Replacement, rebound


def _through_ours(cls: Any) -> dict[str, Any]:
    name = "_apply_instance_norm" if issubclass(cls, _InstanceNorm) else "forward"
    return {name: rebound(getattr(cls, name), F=bt)}


def _local_response(self: nn.LocalResponseNorm, input: Tensor) -> Any:
    """input / (k + alpha * the mean square of `size` neighbouring channels) ^ beta"""
    require(input.ndim >= 3, "LocalResponseNorm: 'input' needs three axes or more")
    if not input.numel():
        return input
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


def replacement(source: type) -> Replacement | None:
    return _REPLACEMENTS.get(source)
