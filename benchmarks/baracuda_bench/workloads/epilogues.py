"""Our own dense product, alone and with epilogues, on the shapes of real models."""

from functools import partial

import torch.nn.functional as F
from torch import Tensor

import baracuda_core as bc
import baracuda_torch as bt
from baracuda_bench.running import agree
from baracuda_bench.workload import Case, randn, workload


def _weight(outputs: int, inputs: int) -> Tensor:
    return randn(outputs, inputs).mul_(inputs**-0.5)


def _plain(side: int) -> Case:
    ours = partial(bt.linear, prefer=bc.Preference(backend="kernel"))
    return Case(
        (randn(side, side), randn(side, side)), ours, {"cublaslt": F.linear}, compiles=False
    )


for _side in 4096, 6144, 8192:
    workload(f"linear bf16 {_side}^3, own kernel", "gemm", 0.97)(partial(_plain, _side))


def _activated(rows: int, inputs: int, outputs: int, activation: str) -> Case:
    bias = randn(outputs)
    return Case(
        (randn(rows, inputs), _weight(outputs, inputs)),
        lambda x, w: bt.linear_activation(x, w, bias, activation),
        {"the bare product": F.linear},
        compiles=False,
        check=lambda ours, bare: agree(ours, getattr(F, activation)(bare + bias)),
    )


for _rows, _inputs, _outputs, _activation in (
    (16384, 768, 3072, "gelu"),  # BERT, ViT-B
    (8192, 1024, 4096, "gelu"),  # ViT-L
    (4096, 3072, 12288, "gelu"),  # FLUX
    (16384, 768, 3072, "silu"),
    (8192, 4096, 14336, "silu"),
):
    _title = f"linear bf16 {_rows}x{_inputs} to {_outputs}, bias, {_activation}"
    workload(_title, "gemm", 0.9)(partial(_activated, _rows, _inputs, _outputs, _activation))


def _eager_mlp(x: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def _mlp(rows: int, width: int, hidden: int) -> Case:
    weights = _weight(hidden, width), _weight(hidden, width), _weight(width, hidden)
    peers = {"torch eager": _eager_mlp}
    return Case((randn(rows, width), *weights), bt.gated_mlp, peers, backward=True)


for _rows, _width, _hidden in (
    (16384, 1024, 3072),  # Qwen3 0.6B
    (8192, 2048, 8192),  # Llama 3.2 1B
    (8192, 4096, 14336),  # Llama 3 8B
):
    _title = f"gated MLP bf16 {_rows}x{_width} by {_hidden} fwd+bwd"
    workload(_title, "gemm", 1.08)(partial(_mlp, _rows, _width, _hidden))
