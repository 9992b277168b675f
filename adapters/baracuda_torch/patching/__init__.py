"""`patch`: a model's layers, moved to our fused ops in place."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from baracuda_core.base import versions
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_torch.patching import lora, norms, regions, trl_head
from baracuda_torch.patching.classes import (
    Replacement,
    is_patched,
    patched_class,
    runs_own_code,
    unpatched_class,
)
from baracuda_torch.patching.report import Report, Skipped

Finder = Callable[[nn.Module], Replacement | None]


def _has_transformers(model: nn.Module) -> bool:
    bases = (base for module in model.modules() for base in type(module).__mro__)
    return any(base.__module__.startswith("transformers.") for base in bases)


def _for_transformers(name: str) -> Any:
    """One of our modules that import it."""
    versions.require("transformers", sys.modules["transformers"].__version__)
    return import_module(f"{__name__}.{name}")


def _finders(parts: frozenset[str], has_transformers: bool) -> list[Finder]:
    finders: dict[str, Finder] = {"lora": lora.replacement, "norm": norms.replacement}
    if has_transformers:
        finders["recurrence"] = _for_transformers("recurrences").replacement
        finders["loss"] = _for_transformers("loss").replacement
    chosen = [finder for part, finder in finders.items() if part in parts]
    return [*chosen, partial(regions.replacement, parts=parts)]


def _replacement(module: nn.Module, finders: list[Finder]) -> Replacement | None:
    # These set the class themselves, later.
    if is_parametrized(module) or isinstance(module, nn.modules.lazy.LazyModuleMixin):
        raise Skipped("it is parametrized or lazy")
    if isinstance(module, torch.jit.ScriptModule):
        raise Skipped("it is TorchScript")
    found = next(filter(None, (finder(module) for finder in finders)), None)
    is_replaced = "forward" in vars(module) and not trl_head.rerouted(module.forward)
    if found and (is_replaced or not runs_own_code(type(module))):
        raise Skipped("its `forward` was replaced")
    return found


def _check(function: str, model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"{function}: 'model' must be a torch.nn.Module, not {type(model)}")


def patch(
    model: nn.Module,
    *,
    norm: bool = True,
    mlp: bool = True,
    rope: bool = True,
    attention: bool = True,
    experts: bool = True,
    recurrence: bool = True,
    lora: bool = True,
    loss: bool = True,
) -> Report:
    """Moves a model's layers to fused ops, in place. Each keyword can switch one part off.

    Parameters, hooks and the state dict are kept, and code that was replaced, before or after,
    still runs. Returns {name of a changed module: what it now runs as}, whose `skipped` has the
    modules that were left, with the reasons.
    """
    parts = frozenset(name for name, is_on in locals().items() if name != "model" and is_on)
    _check("patch", model)
    has_transformers = _has_transformers(model)
    report, changes, finders = Report(), [], _finders(parts, has_transformers)
    for name, module in model.named_modules():
        try:
            if not is_patched(module) and (found := _replacement(module, finders)):
                cls: Any = type(module)
                changes.append((name, module, found.op, patched_class(cls, found.methods)))
        except Skipped as reason:
            report.skipped[name] = str(reason)
    for name, module, op, cls in changes:
        module.__class__ = cls
        if "forward" in vars(module):  # TRL's, which the new class reroutes as it is set
            module.forward = module.forward
        report.add(name, op)
    if has_transformers:
        _for_transformers("interfaces").install(model, parts, report)
    if not report and not any(map(is_patched, model.modules())):
        warnings.warn(f"patch: nothing in this model was fused. {report}", stacklevel=2)
    return report


def unpatch(model: nn.Module) -> None:
    """Gives a patched model its own code back, in place."""
    _check("unpatch", model)
    if _has_transformers(model):
        _for_transformers("interfaces").restore(model)
    for module in filter(is_patched, model.modules()):
        module.__class__ = unpatched_class(module)
