"""`patch`: a model's layers, moved to our fused ops in place."""

import sys

from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from baracuda_core.base import versions
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_torch.patching import norms
from baracuda_torch.patching.classes import (
    Replacement,
    definer,
    is_patched,
    patched_class,
    runs_library_code,
)
from baracuda_torch.patching.report import Report, Skipped


def _is_of_transformers(cls: type) -> bool:
    return any(base.__module__.startswith("transformers.") for base in cls.__mro__)


def _replacement(module: nn.Module) -> Replacement | None:
    # Parametrizations and lazy modules set the class themselves, later.
    owns_class = is_parametrized(module) or isinstance(module, nn.modules.lazy.LazyModuleMixin)
    if owns_class or is_patched(module) or "forward" in vars(module):
        return None
    source = definer(type(module))
    if _is_of_transformers(source):
        from baracuda_torch.patching import decoders

        found = decoders.replacement(source, module)
    else:
        found = norms.replacement(source)
    return found if found and runs_library_code(type(module)) else None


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
    still runs. Returns {name of a changed module: the op that it now calls}, whose `skipped` has
    the modules that were left, with the reasons.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentTypeError(f"patch: 'model' must be a torch.nn.Module, not {type(model)}")
    if any(_is_of_transformers(type(module)) for module in model.modules()):
        versions.require("transformers", sys.modules["transformers"].__version__)
    report, changes = Report(), []
    for name, module in model.named_modules():
        try:
            if found := _replacement(module):
                changes.append((name, module, found.op, patched_class(type(module), found.methods)))
        except Skipped as reason:
            report.skipped[name] = str(reason)
    for name, module, op, cls in changes:
        module.__class__ = cls
        report.update({name: op} if op else {})
    return report
