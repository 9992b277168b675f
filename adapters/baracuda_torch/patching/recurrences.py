"""A recurrent layer keeps its own code, in which transformers' named functions become ours."""

import sys
from collections.abc import Callable
from inspect import unwrap
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from baracuda_torch.patching import scans, sources
from baracuda_torch.patching.classes import Replacement, definer, rebound
from baracuda_torch.patching.plain import Original, are_plain, is_unhooked
from baracuda_torch.patching.report import Skipped

# A function of transformers -> our op, and the function that calls it.
_FUNCTIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "causal_conv1d_fn": ("causal_conv1d", scans.causal_conv1d_fn),
    "causal_conv1d_update": ("causal_conv1d", scans.causal_conv1d_update),
    "mamba_selective_scan": ("selective_scan", scans.mamba_selective_scan),
    "mamba_selective_state_update": ("selective_scan", scans.mamba_selective_state_update),
    "mamba2_chunk_scan": ("ssd_chunk_scan", scans.mamba2_chunk_scan),
    "mamba2_selective_state_update": ("ssd_chunk_scan", scans.mamba2_selective_state_update),
    "torch_chunk_gated_delta_rule": ("gated_delta_rule", scans.delta_rule),
    "torch_recurrent_gated_delta_rule": ("gated_delta_rule", scans.delta_rule_step),
    "chunk_kimi_delta_attention": ("gated_delta_rule", scans.delta_rule),
    "recurrent_kimi_delta_attention": ("gated_delta_rule", scans.delta_rule_step),
}
# mamba_ssm's kernels for a whole layer. When they return None, the layer takes its steps.
_WHOLE_LAYERS = ("mamba_inner_fn", "mamba2_split_conv1d_scan_combined")


def _called(function: Any, home: ModuleType) -> dict[str, Any]:
    """The global functions that this one calls, by name; None for one that `home` did not write."""
    found = {name: vars(home).get(name) for name in unwrap(function).__code__.co_names}
    return {
        name: sources.decorated(x) if Original(home, name).is_in_place() else None
        for name, x in found.items()
        if isinstance(x, FunctionType | nn.Module)
    }


def _ops(function: Any, home: ModuleType, above: tuple[str, ...] = ()) -> set[str]:
    """Ours, that can serve the function and what it calls."""
    ops = set()
    for name, called in _called(function, home).items():
        if called is None or name in above:
            continue
        if name in _FUNCTIONS:
            op, ours = _FUNCTIONS[name]
            theirs = sources.parameters(called)
            if theirs != sources.parameters(ours)[: len(theirs)]:
                raise Skipped(f"transformers' {name} has parameters that we do not know")
            ops.add(op)
        else:
            ops |= _ops(called, home, (*above, name))
    return ops


def _instead(home: ModuleType, name: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    original = Original(home, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        result = NotImplemented
        if original.is_in_place() and are_plain(*tensors):
            result = ours(*args, **kwargs)
        return getattr(home, name)(*args, **kwargs) if result is NotImplemented else result

    return function


def _declined(*args: Any, **kwargs: Any) -> Any:
    return None


def _left(*args: Any, **kwargs: Any) -> Any:
    return NotImplemented


def _on_our_ops(function: Any, home: ModuleType) -> Callable[..., Any]:
    names = {}
    for name, called in _called(function, home).items():
        if name in _FUNCTIONS:
            ours = _FUNCTIONS[name][1]
        elif name in _WHOLE_LAYERS:
            ours = _declined
        else:
            ours = _on_our_ops(called, home) if called and _ops(called, home) else _left
        names[name] = _instead(home, name, ours)
    return rebound(function, **names)


def methods(cls: Any) -> dict[str, Any]:
    home = sys.modules[definer(cls).__module__]
    run = _on_our_ops(cls.forward, home)
    # Mamba-1's layers tell their convolution of packed sequences, but not their scan.
    packs = "selective_scan" not in _ops(cls.forward, home)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        # Where `kernelize` puts its choices for this module's functions.
        if not all(is_unhooked(each) for each in getattr(self, "_kernel_funcs", {}).values()):
            return None
        if any(kwargs.get(name) is not None for name in scans.PACKING):
            rows = len(args[0] if args else kwargs["hidden_states"])
            if rows != 1 or not packs:
                return None
        return run(self, *args, **kwargs)

    return {"forward": forward}


def replacement(module: nn.Module) -> Replacement | None:
    source: Any = definer(type(module))
    if not source.__module__.startswith("transformers."):
        return None
    if ops := _ops(source.forward, sys.modules[source.__module__]):
        return Replacement(", ".join(sorted(ops)), methods)
    if hasattr(module, "A_log") and hasattr(module, "conv1d"):
        raise Skipped("it calls none of the recurrent functions that later transformers have")
    return None
