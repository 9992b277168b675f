"""Workloads of the products with packed weights. Their floor is the time to read the weights."""

import importlib
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload
from baracuda_core import QuantTensor
from baracuda_core.families.quant.gguf_blocks import BLOCKS

_GROUP = 128
_SCALES_AT = {"Q4_0": [0], "Q4_K": [0, 2], "Q6_K": [208], "Q8_0": [0]}  # a block's f16 fields
Weights = tuple[Any, ...]


def _bytes(*shape: int) -> torch.Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, device="cuda")


def _words(rows: int, columns: int) -> torch.Tensor:
    return _bytes(rows, 4 * columns).view(torch.int32)


def _scales(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return ((torch.rand(shape, device="cuda") + 0.5) / 512).to(dtype)


def _gguf(format: str, n: int, k: int) -> Weights:
    block = BLOCKS[format]
    blocks = _bytes(n, k // block.weights, block.bytes)
    for at in _SCALES_AT[format]:
        blocks.view(torch.float16)[..., at // 2] = _scales(*blocks.shape[:2])
    return blocks.flatten(1), format


def _nf4(n: int, k: int) -> Weights:
    return _bytes(n * k // 2, 1), _scales(n * k // 64, dtype=torch.float32), (n, k)


def _nested_nf4(n: int, k: int) -> Weights:
    outer, levels = (_scales(size, dtype=torch.float32) for size in (n * k // 64 // 256, 256))
    return _bytes(n * k // 2, 1), _bytes(n * k // 64), (n, k), 64, outer, 256 * levels, 0.01


def _awq(n: int, k: int) -> Weights:
    return _words(k, n // 8), _words(k // _GROUP, n // 8), _scales(k // _GROUP, n)


def _gptq(n: int, k: int) -> Weights:
    return _words(k // 8, n), _words(k // _GROUP, n // 8), _scales(k // _GROUP, n)


def _act_order_gptq(n: int, k: int) -> Weights:
    return *_gptq(n, k), (torch.randperm(k, device="cuda") // _GROUP).int()


# The prefix of each format's ops, and its random weights [N, K].
FORMATS: dict[str, tuple[str, Callable[[int, int], Weights]]] = {
    **{format: ("gguf", partial(_gguf, format)) for format in _SCALES_AT},
    "NF4": ("nf4", _nf4),
    "nested NF4": ("nf4", _nested_nf4),
    "AWQ": ("awq", _awq),
    "GPTQ": ("gptq", _gptq),
    "act-order GPTQ": ("gptq", _act_order_gptq),
}


def _nbytes(weights: Weights) -> int:
    return sum(part.nbytes for part in weights if isinstance(part, torch.Tensor))


def _with_own_weights(convert: Callable[..., Callable[[torch.Tensor], Any]]) -> Function:
    """Converts each copy of the weights once, so that the results rotate past L2 too."""
    layers: dict[int, Callable[[torch.Tensor], Any]] = {}

    def peer(x: torch.Tensor, *weights: Any) -> Any:
        if (copy := x.data_ptr()) not in layers:
            layers[copy] = convert(*weights)
        return layers[copy](x)

    return peer


def _against_dense(format: str, rows: int, k: int, n: int) -> Case:
    prefix, make = FORMATS[format]
    weights = make(n, k)

    def dense(*parts: Any) -> Function:
        weight = getattr(bt, f"{prefix}_dequantize")(*parts, dtype=torch.bfloat16)
        return partial(F.linear, weight=weight)

    return Case(
        (randn(rows, k), *weights),
        getattr(bt, f"{prefix}_matmul"),
        {"torch bf16": _with_own_weights(dense)},
        traffic=_nbytes(weights),
        compiles=False,
    )


def _opened_act_order(rows: int, k: int, n: int) -> Case:
    """As it comes from a checkpoint, by way of the host."""

    def opened(*weights: torch.Tensor) -> Function:
        data, qzeros, scales, g_idx = (part.cpu() for part in weights)
        weight = QuantTensor(data, "GPTQ", qzeros=qzeros, scales=scales, g_idx=g_idx)
        return partial(weight.to("cuda").matmul, ops=bt)

    return replace(_against_dense("act-order GPTQ", rows, k, n), ours=_with_own_weights(opened))


def _nibbles(words: torch.Tensor) -> torch.Tensor:
    return (words[..., None] >> torch.arange(0, 32, 4, device="cuda") & 15).flatten(1)


def _humming(rows: int, gptq: Weights, overlaps: bool) -> Function:
    """With the kernel that it picks for these rows. It `overlaps` launches only if told to."""
    layers, tuning = (importlib.import_module(f"humming.{name}") for name in ("layer", "tune"))
    config = {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "bits": 4, "sym": False}

    def convert(*_: Any) -> Function:
        words, n = gptq[0].shape
        layer = layers.HummingLayer(
            n, 8 * words, {**config, "group_size": _GROUP}, torch_dtype=torch.bfloat16
        ).cuda()
        layer.load_from_tensors(dict(zip(("qweight", "qzeros", "scales"), gptq)))
        layer.transform()
        chosen = tuning.get_heuristics_config(layer.humming_config, shape_m=rows)
        return partial(layer, tuning_config=json.dumps({**chosen, "use_pdl": overlaps}))

    return _with_own_weights(convert)


def _int4(rows: int, k: int, n: int, against_humming: bool = False) -> Case:
    """Each side repacks the same weights beforehand. PyTorch's are (code - 8) * scale + offset."""
    gptq = qweight, qzeros, scales = _gptq(n, k)
    humming = {"humming": partial(_humming, rows, gptq, True)}
    if rows <= 16:  # beyond these, overlapping never loses
        humming["humming, no overlap"] = partial(_humming, rows, gptq, False)
    ours = bt.gptq_to_marlin_repack(qweight, qzeros, scales, version=2)
    codes = _nibbles(qweight.T.contiguous())
    packed = torch._convert_weight_to_int4pack((codes[:, ::2] << 4 | codes[:, 1::2]).byte(), 8)
    groups = torch.stack([scales, (8 - _nibbles(qzeros)) * scales], 2)
    return Case(
        (randn(rows, k), ours, (packed, _GROUP, groups)),
        lambda x, ours, _: bt.marlin_matmul(x, *ours),
        {"torch eager": lambda x, _, theirs: torch._weight_int4pack_mm(x, *theirs)},
        traffic=_nbytes(ours),
        compiles=False,
        optional=humming if against_humming else {},
    )


for _rows, _target in (1, 1.2), (16, 3.0):
    _name = f"int4 linear {_rows}x4096 to 14336, group 128"
    workload(_name, "quant", _target)(partial(_int4, _rows, 4096, 14336))

_LAYERS = (4096, 4096), (4096, 14336), (14336, 4096)
for _layer, _rows in product(_LAYERS, (1, 16, 64, 128, 256, 512)):
    _name = "marlin_matmul {}x{} to {}, group 128".format(_rows, *_layer)
    workload(_name, "quant", 1.0)(partial(_int4, _rows, *_layer, True))

_MANY_ROWS = (64, 4096, 4096), (128, 4096, 14336), (512, 4096, 14336), (4096, 14336, 4096)
for _format, _sizes in product(("Q4_K", "NF4", "AWQ"), _MANY_ROWS):
    _name = "{} linear {}x{} to {}".format(_format, *_sizes)
    _target = 1.0 if _sizes[0] <= 128 else 0.9
    workload(_name, "quant", _target)(partial(_against_dense, _format, *_sizes))

_SWEEP = [
    *((format, 1, 4096, 14336) for format in FORMATS),
    *(("Q4_K", 1, k, n) for k, n in ((4096, 1024), (4096, 4096), (14336, 4096), (4096, 128256))),
    *(("Q4_K", rows, 4096, 14336) for rows in (8, 16, 64)),
]
for _shape in _SWEEP:
    workload("{} linear {}x{} to {}".format(*_shape), "quant")(partial(_against_dense, *_shape))
workload("act-order GPTQ QuantTensor 1x4096 to 14336", "quant")(
    partial(_opened_act_order, 1, 4096, 14336)
)
