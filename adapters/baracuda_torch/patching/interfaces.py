"""Our attention and experts in transformers' interfaces, and `patch`'s switch to them."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from torch import nn
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.integrations import moe

from baracuda_torch.patching import attending, callers, experts, masks, sources
from baracuda_torch.patching.plain import LIBRARIES
from baracuda_torch.patching.report import Report, Skipped

NAME = "baracuda"
_LIBRARIES = *LIBRARIES, "baracuda_torch."

AttentionInterface.register(NAME, attending.attention)
AttentionMaskInterface.register(NAME, masks.mask)
moe.ExpertsInterface.register(NAME, experts.forward)


class _Switch(NamedTuple):
    """Kept on a module for each configuration that it has a copy of. A pickle that names this
    class registers the interfaces as it loads."""

    attribute: str
    original: Any
    choices: list[tuple[Any, str, str]]  # in the copies: the configuration, its field and value


def _forwards(module: nn.Module, home: str) -> list[Any]:
    """Its `forward` and those within. Other code may expect the masks that it had."""
    found = [*sources.layers(type(module).forward)]
    scopes = (getattr(function, "__globals__", {}).get("__name__", "") for function in found)
    if "forward" in vars(module) or not all(x.startswith((home, *_LIBRARIES)) for x in scopes):
        raise Skipped("its `forward` was replaced")
    return found


def _attention(module: Any, owner: Any) -> str | None:
    cls: Any = type(module)
    if not (caller := callers.caller(cls)) or not hasattr(module, "config"):
        names = [type(each).__name__ for each in module.modules()]
        if names[0].endswith("Attention") and not any("Attention" in name for name in names[1:]):
            raise Skipped("its attention does not go through transformers' AttentionInterface")
        return None
    _forwards(module, caller.home)
    if caller.names_kernels:
        raise Skipped(callers.NAMES_KERNELS)
    default = "sdpa" if owner is None or owner._supports_sdpa else "eager"
    if (chosen := module.config._attn_implementation) != default:
        raise Skipped(f"attn_implementation={chosen!r} was chosen")
    if module.config.output_attentions:
        raise Skipped("its configuration asks for the attention weights")
    if default == "eager" and not (owner._supports_flash_attn or owner._supports_flex_attn):
        raise Skipped("its model supports no attention but its own")
    return "flash_attention"


def _experts(module: Any, owner: Any) -> str | None:
    if not (hasattr(module, "_apply_gate") and hasattr(module, "is_transposed")):
        if type(module).__name__.endswith("Experts"):
            raise Skipped("it does not go through transformers' ExpertsInterface")
        return None
    forwards = _forwards(module, type(module).__module__)
    if not any(function.__globals__ is vars(moe) for function in forwards):
        raise Skipped("its `forward` is a subclass's own")
    held = (cell.cell_contents for function in forwards for cell in function.__closure__ or ())
    if any(moe.ExpertsInterface in type(x).__mro__[1:] for x in held):
        raise Skipped("it has an interface of its own, as quantised experts do")
    if (chosen := module.config._experts_implementation) not in ("auto", "grouped_mm"):
        raise Skipped(f"experts_implementation={chosen!r} was chosen")
    return experts.op_of(module)


# A keyword of `patch` -> the field of a configuration, and what gives a module's op.
_PARTS = {
    "attention": ("_attn_implementation_internal", _attention),
    "experts": ("_experts_implementation_internal", _experts),
}


def _with_owners(module: nn.Module, name: str = "", owners: Any = ()) -> Iterator[Any]:
    """Each module with its name, and the transformers models that it is in, innermost first."""
    owners = (module, *owners) if isinstance(module, PreTrainedModel) else owners
    yield name, module, owners
    for child_name, child in module.named_children():
        yield from _with_owners(child, f"{name}.{child_name}".lstrip("."), owners)


def _chosen(model: nn.Module, field: str, op_of: Any, report: Report) -> list[Any]:
    """The configurations to switch. One serves many modules, so each of them has a veto."""
    found, vetoes = [], {}
    for name, module, owners in _with_owners(model):
        config, owner = getattr(module, "config", None), owners[0] if owners else None
        try:
            if getattr(config, field, None) != NAME and (op := op_of(module, owner)):
                found.append((name, op, config, owners))
        except Skipped as reason:
            report.skipped[name], vetoes[id(config)] = str(reason), name
    configs = []
    for name, op, config, owners in found:
        if id(config) in vetoes:
            report.skipped[name] = f"it shares its configuration with {vetoes[id(config)]}"
            continue
        report.add(name, op)
        around = (owner.config for owner in owners if id(owner.config) not in vetoes)
        configs += [config, *(x for x in around if getattr(x, field) == getattr(config, field))]
    return [*{id(config): config for config in configs}.values()]


def install(model: nn.Module, parts: frozenset[str], report: Report) -> None:
    """Other models may share a configuration, so this one gets copies."""
    chosen = [
        (config, field)
        for part, (field, op_of) in _PARTS.items()
        if part in parts
        for config in _chosen(model, field, op_of, report)
    ]
    if not chosen:
        return
    copies: dict[int, Any] = {}
    choices = [(deepcopy(x, copies), field, getattr(x, field)) for x, field in chosen]
    for module in model.modules():
        for attribute, x in [*vars(module).items()]:
            if isinstance(x, PreTrainedConfig):
                switches = vars(module).setdefault("_baracuda_switches", [])
                switches.append(_Switch(attribute, x, choices))
                vars(module)[attribute] = deepcopy(x, copies)
    for config, field, _ in choices:
        setattr(config, field, NAME)


def _state(config: Any) -> dict[str, Any]:
    return {k: _state(x) if isinstance(x, PreTrainedConfig) else x for k, x in vars(config).items()}


def restore(model: nn.Module) -> None:
    """Copies that were edited since, as by `resize_token_embeddings`, stay the model's."""
    kept = ((module, vars(module).pop("_baracuda_switches", ())) for module in model.modules())
    switches = [(module, switch) for module, each in kept for switch in reversed(each)]
    for _, switch in switches:
        for config, field, value in switch.choices:
            if getattr(config, field) == NAME:
                setattr(config, field, value)
    if all(_state(getattr(m, x.attribute)) == _state(x.original) for m, x in switches):
        for module, switch in switches:
            vars(module)[switch.attribute] = switch.original
