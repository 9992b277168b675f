"""The ways to run a model."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import baracuda_torch as bt

_GRAPHS = "reduce-overhead"


def liger(model: Any) -> None:
    """With its defaults, the fused loss among them. It rebinds names in transformers' modules."""
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(getattr(model, "get_base_model", lambda: model)())
    if not any("Liger" in module._get_name() for module in model.modules()):
        raise RuntimeError("Liger changed nothing")
    # Its experts try 200 configurations, for minutes. Those of the largest tiles remain.
    for kernel in liger_autotuners():
        tile = max(tuple(each.kwargs.values()) for each in kernel.configs)
        largest = [each for each in kernel.configs if tuple(each.kwargs.values()) == tile]
        kernel.configs = [each for each in largest if each.num_stages in (3, 4)] or largest


def liger_autotuners() -> list[Any]:
    module = sys.modules.get("liger_kernel.ops.fused_moe_kernels")
    return [x for x in vars(module).values() if type(x).__name__ == "Autotuner"] if module else []


def _eager_masks(model: Any) -> None:
    """Under a tracer transformers makes every mask dense, which rules out FlashAttention."""
    for name in {type(module).__module__ for module in model.modules()}:
        names = vars(sys.modules[name])
        for key in [key for key in names if key.startswith("create_") and key.endswith("_mask")]:
            names[key] = torch.compiler.disable(names[key])


class Variant(NamedTuple):
    change: Callable[[Any], Any] = lambda model: None
    backend: str | None = None
    mode: str | None = None
    enabled: bool = False
    optional: bool = False
    memory: float = 1.0  # the share of an eager language model's step that is set aside for it


# In the order in which they start: the reference, and then the slowest to compile.
VARIANTS = {
    "eager": Variant(),
    "inductor": Variant(backend="inductor", memory=0.7),
    "inductor+masks": Variant(_eager_masks, "inductor", optional=True, memory=0.7),
    "inductor+graphs": Variant(backend="inductor", mode=_GRAPHS, optional=True),
    "compile": Variant(backend="baracuda", memory=0.7),
    "compile+graphs": Variant(backend="baracuda", mode=_GRAPHS, optional=True),
    "liger": Variant(liger, memory=0.5),
    "patch": Variant(bt.patch, memory=0.5),
    "patch+compile": Variant(bt.patch, "baracuda", memory=0.5),
    "patch+compile+graphs": Variant(bt.patch, "baracuda", _GRAPHS, optional=True, memory=0.7),
    "enable": Variant(enabled=True),
}
