"""The activations of transformers' MLPs that `gated_mlp` has."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import nn
from transformers import activations

from baracuda_torch.patching.plain import Original, is_unhooked

_SILU, _RELU, _GELU = (Original(F, name) for name in ("silu", "relu", "gelu"))
# A class -> `activation` of gated_mlp, and the functions that the class looks up as it runs.
_KNOWN: dict[type, tuple[str, list[Original]]] = {
    cls: (name, [Original(cls, "forward"), *functions])
    for cls, name, *functions in (
        (nn.SiLU, "silu", _SILU),
        (activations.SiLUActivation, "silu", _SILU),
        (nn.ReLU, "relu", _RELU),
        (activations.GELUActivation, "gelu"),
        (activations.GELUTanh, "gelu_tanh"),
        (activations.NewGELUActivation, "gelu_tanh"),
    )
}


def _gelu_form(function: Any) -> str | None:
    if isinstance(function, partial) and function.keywords == {"approximate": "tanh"}:
        return "gelu_tanh" if _GELU.is_same(function.func) else None
    return "gelu" if _GELU.is_same(function) else None


def is_known(module: Any) -> bool:
    return type(module) in _KNOWN


def activation_of(module: Any) -> str | None:
    """None unless a call of the module would be that activation and nothing else."""
    if not is_known(module):
        return None
    name, originals = _KNOWN[type(module)]
    if not (is_unhooked(module) and all(original.is_in_place() for original in originals)):
        return None
    return _gelu_form(module.act) if hasattr(module, "act") else name
