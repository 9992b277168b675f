"""Workloads of the LoRA MLP, and of nf4_quantize."""

import importlib
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload
from baracuda_core.families.quant.nf4 import LEVELS

RANK, SCALE = 16, 2.0
_NAMES = "gate", "up", "down"


class _Mlp(torch.nn.ModuleDict):
    def forward(self, x: torch.Tensor) -> Any:
        return self["down"](F.silu(self["gate"](x)) * self["up"](x))


def _frozen_layer(weight: torch.Tensor, nf4: bool) -> Any:
    outputs, inputs = weight.shape
    layer: Any = torch.nn.Linear(inputs, outputs, bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight, requires_grad=False)
    if nf4:
        nn = importlib.import_module("bitsandbytes").nn
        layer = nn.Linear4bit(inputs, outputs, False, weight.dtype, True, "nf4", device="meta")
        layer.weight = nn.Params4bit(weight, quant_type="nf4", module=layer).to(weight.device)
    return layer


def peft_mlp(weights: Sequence[torch.Tensor], nf4: bool, compiled: bool) -> Function:
    """With adapters in bfloat16, which is faster than PEFT's default of float32."""
    peft = importlib.import_module("peft")
    mlp: Any = _Mlp({name: _frozen_layer(weight, nf4) for name, weight in zip(_NAMES, weights)})
    mlp.is_loaded_in_4bit = nf4
    config = peft.LoraConfig(r=RANK, lora_alpha=SCALE * RANK, target_modules=[*_NAMES])
    mlp = peft.inject_adapter_in_model(config, mlp)
    if compiled:
        mlp.compile(dynamic=False)
    keys = [f"{name}.lora_{side}.default.weight" for name in _NAMES for side in "AB"]
    return lambda x, *factors: torch.func.functional_call(mlp, dict(zip(keys, factors)), (x,))


def _decoded(weight: bc.QuantTensor) -> torch.Tensor:
    codes, parts = weight.data.int(), weight.parts
    absmax = parts["nested_quant_map"][parts["absmax"].int()].view(-1, 256)
    absmax = absmax * parts["nested_absmax"][:, None] + parts["nested_offset"]
    levels = torch.stack([torch.full((), level, device=codes.device) for level in LEVELS])
    blocks = levels[torch.cat([codes >> 4, codes & 15], 1)].view(-1, 64)
    decoded: torch.Tensor = (blocks * absmax.view(-1, 1)).view(weight.shape).bfloat16()
    return decoded


def _quantized(weight: torch.Tensor) -> bc.QuantTensor:
    parts = bt.nf4_quantize(weight, compress_statistics=True)._asdict()
    return bc.QuantTensor(parts.pop("packed"), "NF4", weight.shape, **parts)


def _mlp(tokens: int, features: int, hidden: int, nf4: bool) -> Case:
    shapes = (hidden, features), (hidden, features), (features, hidden)
    dense = [randn(n, k) / k**0.5 for n, k in shapes]
    weights: list[Any] = [*map(_quantized, dense)] if nf4 else dense
    factors = [x for n, k in shapes for x in (randn(RANK, k) / k**0.5, randn(n, RANK) / 16)]

    def ours(x: torch.Tensor, *factors: torch.Tensor) -> Any:
        gate, up, down = weights
        return bt.lora_mlp(x, gate, up, down, factors[:2], factors[2:4], factors[4:], SCALE)

    def plain(x: torch.Tensor, *factors: torch.Tensor) -> torch.Tensor:
        def layer(i: int, x: torch.Tensor) -> torch.Tensor:
            a, b = factors[2 * i : 2 * i + 2]
            weight = _decoded(weights[i]) if nf4 else weights[i]
            return F.linear(x, weight) + SCALE * F.linear(F.linear(x, a), b)

        return layer(2, F.silu(layer(0, x)) * layer(1, x))

    peers = {
        "PEFT" + ", compiled" * compiled: partial(peft_mlp, dense, nf4, compiled)
        for compiled in (False, True)
    }
    inputs = randn(tokens, features), *factors
    return Case(
        inputs,
        ours,
        {"torch eager": plain},
        compiles=not nf4,
        backward=True,
        memory=math.inf,
        optional=peers,
    )


def _nf4_quantize() -> Case:
    bounds = torch.tensor(LEVELS, device="cuda").unfold(0, 2, 1).mean(1)

    def plain(x: torch.Tensor) -> Any:
        blocks = x.float().view(-1, 64)
        absmax = blocks.abs().amax(1, keepdim=True)
        codes = torch.bucketize(blocks * absmax.reciprocal(), bounds).to(torch.uint8).view(-1, 2)
        return codes[:, :1] << 4 | codes[:, 1:], absmax[:, 0]

    # bitsandbytes' own kernel runs on the default stream, where no graph can time it.
    return Case((randn(14336, 4096),), bt.nf4_quantize, {"torch eager": plain}, compiles=False)


for _sizes in (4096, 2048, 8192), (4096, 4096, 14336):
    for _nf4 in False, True:
        _title = "LoRA MLP {} {}x{} by {}, rank 16 fwd+bwd".format(
            "NF4" if _nf4 else "bf16", *_sizes
        )
        workload(_title, "lora", 1.2)(partial(_mlp, *_sizes, _nf4))
workload("nf4_quantize bf16 14336x4096", "quant")(_nf4_quantize)
