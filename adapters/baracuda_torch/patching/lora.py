"""PEFT's LoRA layers and bitsandbytes' 4-bit layers, alone or as those of an MLP or an attention.

A layer is read at each call, since adapters are added, switched and merged after the patch.
"""

import sys
from collections.abc import Sequence
from functools import cache
from math import gcd
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import baracuda_torch as bt
from baracuda_torch.patching import nf4
from baracuda_torch.patching.classes import Replacement, would_run
from baracuda_torch.patching.plain import Original, are_plain, is_plain_linear, is_unhooked
from baracuda_torch.patching.report import Skipped

_OPS = {
    ("peft.tuners.lora.layer", "Linear"): "lora_linear",
    ("peft.tuners.lora.bnb", "Linear4bit"): "lora_linear",
    ("bitsandbytes.nn.modules", "Linear4bit"): "nf4_matmul",
}
_WRAPPER = "peft.utils.other", "AuxiliaryTrainingWrapper"
_IDENTITY, _DROPOUT = Original(nn.Identity, "forward"), Original(nn.Dropout, "forward")
_DROPS = Original(F, "dropout")


class _Linear(NamedTuple):
    """linear(x, weight, bias) + scale * b(a(dropout(x))), where `adapter` is (a, b)."""

    weight: Any
    bias: Any
    dtype: torch.dtype | None = None  # of a 4-bit layer's product; its result has that of x
    adapter: tuple[Tensor, Tensor] | None = None
    scale: float = 1.0
    dropout: float = 0.0

    def input(self, x: Tensor) -> Tensor:
        return x if self.dtype in (None, x.dtype) else x.to(self.dtype)

    def result(self, y: Tensor, x: Tensor) -> Tensor:
        return y if self.dtype is None or y.dtype == x.dtype else y.to(x.dtype)


def _defines(forward: Any, home: str, name: str) -> bool:
    cls = getattr(sys.modules.get(home), name, None)
    return cls is not None and Original(cls, "forward").is_same(forward)


@cache
def _place(forward: Any) -> Any:
    return next((place for place in (*_OPS, _WRAPPER) if _defines(forward, *place)), None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def op_of(forward: Any) -> str | None:
    return _OPS.get(_place(forward))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _wraps(forward: Any) -> bool:
    return bool(_place(forward) == _WRAPPER)


def trained_copy(module: Any) -> Any:
    """The copy that one of PEFT's `modules_to_save` calls. Any other module stands for itself."""
    if _wraps(type(module).forward) and is_unhooked(module) and not module.disable_adapters:
        active, copies = module.active_adapters, getattr(module, "modules_to_save", ())
        if len(active) == 1 and active[0] in copies:
            return copies[active[0]]
    return module


def _rate(dropout: Any) -> float | None:
    """None unless a call of the module is a dropout that our ops have."""
    if not is_unhooked(dropout):
        return None
    if _IDENTITY.is_same(type(dropout).forward):
        return 0.0
    if _DROPOUT.is_same(type(dropout).forward) and _DROPS.is_in_place() and dropout.p < 1:
        return dropout.p if dropout.training else 0.0
    return None


def _quantised(layer: Any, x: Tensor) -> _Linear | None:
    weight, bias, dtype = nf4.weight_of(layer), layer.bias, layer.compute_dtype or x.dtype
    if weight is None or not are_plain(weight.packed, bias):
        return None
    return _Linear(weight, bias if bias is None else bias.to(dtype), dtype)


def _adapted(layer: Any, x: Tensor) -> _Linear | None:
    children = layer._modules  # as attributes, each would take a failed lookup first
    base, downs = layer_of(children["base_layer"], x), children["lora_A"]._modules
    if base is None or base.adapter or layer.merged:
        return None
    active = [] if layer.disable_adapters else [n for n in layer.active_adapters if n in downs]
    if not active:
        return base
    if len(active) > 1 or (name := active[0]) in layer.lora_variant:
        return None
    a, b, scale = downs[name], children["lora_B"][name], layer.scaling[name]
    rate = _rate(children["lora_dropout"][name])
    plain = is_plain_linear(a) and is_plain_linear(b) and a.bias is None and b.bias is None
    if not plain or rate is None or isinstance(scale, Tensor):
        return None
    return _Linear(base.weight, base.bias, base.dtype, (a.weight, b.weight), scale, rate)


def _read(layer: Any, op: str | None, x: Tensor) -> _Linear | None:
    return _adapted(layer, x) if op == "lora_linear" else _quantised(layer, x)


def layer_of(layer: Any, x: Tensor) -> _Linear | None:
    """What a call of the layer would compute, if that is all that it would do."""
    if would_run(layer, _methods):
        return _read(layer, op_of(type(layer)._baracuda_patch.cls.forward), x)
    if op := op_of(type(layer).forward):
        return _read(layer, op, x) if is_unhooked(layer) else None
    if not is_plain_linear(layer):
        return None
    weight = layer.weight
    takes_x = weight.dtype == x.dtype or torch.is_autocast_enabled(x.device.type)
    return _Linear(weight, layer.bias) if takes_x else None


def _together(layers: Sequence[Any], x: Tensor) -> tuple[list[_Linear], dict[str, Any]] | None:
    """The layers, and the keywords of the one op that can stand for them."""
    if all(type(layer) is nn.Linear for layer in layers) or not are_plain(x):
        return None
    parts: list[Any] = [layer_of(layer, x) for layer in layers]
    if any(part is None or part.dtype != parts[0].dtype for part in parts):
        return None
    rates = [part.dropout for part in parts if part.adapter] or [0.0]
    if any(rate != rates[0] for rate in rates):
        return None
    return parts, {"scale": [part.scale for part in parts], "dropout": rates[0]}


def mlp(x: Tensor, gate: Any, up: Any, down: Any, activation: str) -> Tensor | None:
    """down(activation(gate(x)) * up(x))"""
    if not (found := _together((gate, up, down), x)):
        return None
    (g, u, d), options = found
    if g.bias is not None or u.bias is not None or d.bias is not None:
        return None
    operands = g.weight, u.weight, d.weight, g.adapter, u.adapter, d.adapter
    y = bt.lora_mlp(g.input(x), *operands, activation=activation, **options)
    return g.result(y, x)


def projections(x: Tensor, layers: Sequence[Any]) -> tuple[Tensor, ...] | None:
    """The results of the layers that make q, k and v."""
    if x.ndim != 3 or not (found := _together(layers, x)):
        return None
    (q, k, v), options = found
    queries, keys, biases = q.weight.shape[0], k.weight.shape[0], [q.bias, k.bias, v.bias]
    if v.weight.shape[0] != keys or any((bias is None) != (q.bias is None) for bias in biases):
        return None
    size = gcd(queries, keys)  # heads of any size lie side by side in a token's row
    weights, adapters = (q.weight, k.weight, v.weight), (q.adapter, k.adapter, v.adapter)
    options["bias"] = None if q.bias is None else biases
    heads = bt.lora_qkv(q.input(x), *weights, queries // size, keys // size, *adapters, **options)
    rows = (y.squeeze(1) if y.shape[1] == 1 else y.transpose(1, 2).flatten(2) for y in heads)
    return tuple(q.result(y, x) for y in rows)


def product(x: Tensor, part: _Linear | None) -> Tensor | None:
    if part is None or not (part.adapter or part.dtype):
        return None
    if part.adapter:
        operands = part.weight, *part.adapter, part.scale, part.bias
        return part.result(bt.lora_linear(part.input(x), *operands, dropout=part.dropout), x)
    y = bt.nf4_matmul(part.input(x), *part.weight)
    return part.result(y if part.bias is None else y + part.bias, x)


def _methods(cls: Any) -> dict[str, Any]:
    op = op_of(cls.forward)

    def forward(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Tensor | None:
        return None if args or kwargs or not are_plain(x) else product(x, _read(self, op, x))

    return {"forward": forward}


def replacement(module: Any) -> Replacement | None:
    if not (op := op_of(type(module).forward)):
        return None
    base = module.get_base_layer() if op == "lora_linear" else module
    if not isinstance(base, nn.Linear):
        raise Skipped(f"it adapts a {type(base).__name__}, which is no linear layer")
    if (format := getattr(base.weight, "quant_type", "nf4")) != "nf4":
        raise Skipped(f"its weight is {format}, and not nf4")
    if op == "lora_linear" and module.lora_A.keys() <= module.lora_variant.keys():
        raise Skipped("its adapter is a variant of LoRA, as DoRA is")
    return Replacement(op, _methods)
