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

from baracuda_torch.patching import attending, experts, masks
from baracuda_torch.patching.classes import definer
from baracuda_torch.patching.report import Report, Skipped

NAME = "baracuda"
_FIELDS = {
    "attention": "_attn_implementation_internal",
    "experts": "_experts_implementation_internal",
}

AttentionInterface.register(NAME, attending.attention)
AttentionMaskInterface.register(NAME, masks.mask)
moe.ExpertsInterface.register(NAME, experts.forward)


class _Switch(NamedTuple):
    """Kept on a module for each configuration that it has a copy of. A pickle that names this
    class registers the interfaces as it loads."""

    attribute: str
    original: Any
    choices: list[tuple[Any, str, str]]  # in the copies: the configuration, its field and value


def _attention(module: Any, owner: Any) -> str | None:
    if not (caller := attending.caller(type(module))):
        is_innermost = not any("Attention" in type(x).__name__ for x in [*module.modules()][1:])
        if type(module).__name__.endswith("Attention") and is_innermost:
            raise Skipped("its attention does not go through transformers' AttentionInterface")
        return None
    chosen = module.config._attn_implementation
    if caller.names_kernels:
        raise Skipped(attending.NAMES_KERNELS)
    if (
        chosen != "eager"
        or owner is None
        or owner._supports_sdpa
        or module.config.output_attentions
    ):
        if chosen != "sdpa":
            raise Skipped(f"attn_implementation={chosen!r} was chosen")
    elif not (owner._supports_flash_attn or owner._supports_flex_attn):
        raise Skipped("its model supports no attention but its own")
    return "flash_attention"


def _experts(module: Any, owner: Any) -> str | None:
    if not hasattr(module, "_apply_gate") or not hasattr(module, "is_transposed"):
        if type(module).__name__.endswith("Experts"):
            raise Skipped("it does not go through transformers' ExpertsInterface")
        return None
    cells = getattr(definer(type(module)).forward, "__closure__", None) or ()  # type: ignore[attr-defined]
    if "forward" in vars(module) or not any(
        c.cell_contents is moe.ALL_EXPERTS_FUNCTIONS for c in cells
    ):
        raise Skipped("its forward is not that of transformers' dense experts")
    if (chosen := module.config._experts_implementation) not in ("auto", "grouped_mm"):
        raise Skipped(f"experts_implementation={chosen!r} was chosen")
    return experts.op_of(module)


def _with_owners(module: nn.Module, name: str = "", owners: Any = ()) -> Iterator[Any]:
    """Each module with its name, and the transformers models that it is in, innermost first."""
    owners = (module, *owners) if isinstance(module, PreTrainedModel) else owners
    yield name, module, owners
    for child_name, child in module.named_children():
        yield from _with_owners(child, f"{name}.{child_name}".lstrip("."), owners)


def _chosen(model: nn.Module, part: str, report: Report) -> list[Any]:
    """The configurations to switch. One serves many modules, so each of them has a veto."""
    field, found, vetoes = _FIELDS[part], [], {}
    for name, module, owners in _with_owners(model):
        config = getattr(module, "config", None)
        if getattr(config, field, None) == NAME:
            continue
        try:
            op = {"attention": _attention, "experts": _experts}[part](
                module, next(iter(owners), None)
            )
            if op:
                found.append((name, op, config, owners))
        except Skipped as reason:
            report.skipped[name] = str(reason)
            vetoes[id(config)] = name
    configs = []
    for name, op, config, owners in found:
        if id(config) in vetoes:
            report.skipped[name] = f"it shares its configuration with {vetoes[id(config)]}"
            continue
        report[name] = f"{report[name]}, {op}" if name in report else op
        around = (owner.config for owner in owners if id(owner.config) not in vetoes)
        configs += [config, *(x for x in around if getattr(x, field) == getattr(config, field))]
    return [*{id(config): config for config in configs}.values()]


def install(model: nn.Module, parts: frozenset[str], report: Report) -> None:
    """Other models may share a configuration, so this one gets copies."""
    chosen = [
        (x, _FIELDS[part])
        for part in _FIELDS
        if part in parts
        for x in _chosen(model, part, report)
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
    switches = [
        (m, x) for m in model.modules() for x in vars(m).pop("_baracuda_switches", ())[::-1]
    ]
    for _, switch in switches:
        for config, field, value in switch.choices:
            if getattr(config, field) == NAME:
                setattr(config, field, value)
    if all(_state(getattr(m, x.attribute)) == _state(x.original) for m, x in switches):
        for module, switch in switches:
            vars(module)[switch.attribute] = switch.original
