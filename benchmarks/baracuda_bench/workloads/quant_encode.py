"""Workloads of gguf_quantize."""

from functools import partial

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


def _q8_0(x: torch.Tensor) -> torch.Tensor:
    blocks = x.float().unflatten(-1, (-1, 32))
    d = blocks.abs().amax(-1, keepdim=True) / 127
    codes = (blocks / d).round().to(torch.int8)
    return torch.cat([d.half().view(torch.uint8), codes.view(torch.uint8)], -1).flatten(-2)


def _case(format: str) -> Case:
    """PyTorch has no encoder, so Q8_0, the simplest, is the peer of every format."""

    def check(ours: torch.Tensor, theirs: torch.Tensor) -> None:
        error = bt.gguf_dequantize(ours, format) - bt.gguf_dequantize(theirs, "Q8_0")
        if not (rms := error.square().mean().sqrt().item()) < 2.5 / 2 ** int(format[1]):
            raise AssertionError(f"{format} is {rms} from Q8_0 on a unit normal")

    ours = partial(bt.gguf_quantize, format=format)
    peers = {"torch eager, Q8_0": _q8_0}
    return Case((randn(14336, 4096),), ours, peers, compiles=False, check=check)


for _format in ("Q8_0", "Q4_0", "Q4_K", "Q6_K"):
    workload(f"gguf_quantize {_format} bf16 14336x4096", "quant")(partial(_case, _format))
