"""Workloads of prefill attention."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload
from baracuda_core import Preference

_PEERS = {"torch flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
_NAME = "causal attention bf16 4x32x4096x128"


def _with(backend: SDPBackend, *qkv: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], is_causal=True)


def _causal(backward: bool, own: bool) -> Case:
    prefer = Preference(backend="kernel") if own else None
    ours = partial(bt.scaled_dot_product_attention, is_causal=True, prefer=prefer)
    peers = {name: partial(_with, b) for name, b in _PEERS.items() if not own or name != "cudnn"}
    inputs = tuple(randn(4, 32, 4096, 128) for _ in range(3))
    return Case(inputs, ours, peers, compiles=False, backward=backward)


workload(_NAME, "attention", 0.95)(partial(_causal, False, False))
workload(f"{_NAME} fwd+bwd", "attention", 0.95)(partial(_causal, True, False))
workload(f"{_NAME}, own kernel", "attention", 1.0)(partial(_causal, False, True))
workload(f"{_NAME} fwd+bwd, own kernel", "attention", 0.85)(partial(_causal, True, True))
