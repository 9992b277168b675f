"""Workloads of the ssm family: layers of Mamba models, beside mamba-ssm and transformers' loops."""

import importlib
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.peers import transformers_fallback
from baracuda_bench.running import agree_in_bf16
from baracuda_bench.workload import Case, Function, randn, workload

_CHANNELS, _HEADS, _SIZE = 1536, 24, 64
_CHUNK = 64  # the fallback's work and memory grow with it
_THEIR_CHUNK = 256  # mamba-ssm's default
_SLICE = 2  # sequences that Mamba-2's fallback takes at once: each may need over 3 GB


def _rates(*shape: int) -> torch.Tensor:
    return -torch.empty(shape, device="cuda").uniform_(1, 16)


def _f32(*shape: int) -> torch.Tensor:
    return randn(*shape, dtype=torch.float32)


def _case(inputs: tuple[Any, ...], ours: Function, peer: Function, backward: bool = False) -> Case:
    check = agree_in_bf16 if backward else None
    return Case(
        inputs, ours, {"transformers": peer}, compiles=False, backward=backward, check=check
    )


def _selective(batch: int, length: int, backward: bool = False) -> Case:
    u, delta, z = (randn(batch, _CHANNELS, length) for _ in range(3))
    B, C = (randn(batch, 16, length) for _ in range(2))
    inputs = u, delta, _rates(_CHANNELS, 16), B, C, _f32(_CHANNELS), z, _f32(_CHANNELS) - 4
    peer = partial(transformers_fallback("mamba", "mamba_selective_scan"), delta_softplus=True)
    return _case(inputs, partial(bt.selective_scan, delta_softplus=True), peer, backward)


def _mamba_ssm() -> Function:
    scan = importlib.import_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined
    return lambda *inputs: scan(
        *inputs[:5], _THEIR_CHUNK, inputs[5], None, inputs[6], dt_softplus=True
    )


def _ssd(batch: int, length: int, backward: bool = False) -> Case:
    x, dt = randn(batch, length, _HEADS, _SIZE), randn(batch, length, _HEADS)
    B, C = (randn(batch, length, 1, 128) for _ in range(2))
    scan = transformers_fallback("mamba2", "mamba2_chunk_scan")

    def peer(x: Any, dt: Any, A: Any, B: Any, C: Any, D: Any, bias: Any) -> torch.Tensor:
        slices = zip(*(sequence.split(_SLICE) for sequence in (x, dt.float(), B, C)))
        parts = [scan(x, dt, A, B, C, _CHUNK, D, bias, dt_softplus=True) for x, dt, B, C in slices]
        return torch.cat(parts).to(x.dtype)

    inputs = x, dt, _rates(_HEADS), B, C, _f32(_HEADS), _f32(_HEADS) - 4
    case = _case(inputs, partial(bt.ssd_chunk_scan, dt_softplus=True), peer, backward)
    return replace(case, optional={"mamba-ssm": _mamba_ssm}, memory=inf)


def _ssd_step(batch: int) -> Case:
    x, dt = randn(batch, 1, _HEADS, _SIZE), _f32(batch, 1, _HEADS).sigmoid() / 10
    B, C = (randn(batch, 1, 1, 128) for _ in range(2))
    update = transformers_fallback("mamba2", "mamba2_selective_state_update")

    def ours(state: Any, *inputs: Any) -> Any:
        return bt.ssd_chunk_scan(*inputs, initial_state=state, return_state=True)

    def peer(state: Any, x: Any, dt: Any, A: Any, B: Any, C: Any) -> Any:
        return update(state, x[:, 0], dt.mT, A[:, None, None], B[:, 0], C[:, 0])[:, None], state

    return _case((_f32(batch, _HEADS, _SIZE, 128), x, dt, _rates(_HEADS), B, C), ours, peer)


def _convolution(channels_last: bool, backward: bool = False) -> Case:
    x = randn(8, 4096, _CHANNELS).mT if channels_last else randn(8, _CHANNELS, 4096)
    peer = partial(transformers_fallback("mamba", "causal_conv1d_fn"), activation="silu")
    ours = partial(bt.causal_conv1d, activation="silu")
    return _case((x, randn(_CHANNELS, 4), randn(_CHANNELS)), ours, peer, backward)


workload("selective_scan bf16 8x1536x4096 n16", "ssm")(partial(_selective, 8, 4096))
workload("selective_scan bf16 2x1536x512 n16 with backward", "ssm")(
    partial(_selective, 2, 512, True)
)
workload("ssd_chunk_scan bf16 8x4096x24x64 n128", "ssm", 1.3)(partial(_ssd, 8, 4096))
workload("ssd_chunk_scan bf16 1x4096x24x64 n128", "ssm", 1.3)(partial(_ssd, 1, 4096))
workload("ssd_chunk_scan bf16 2x2048x24x64 n128 with backward", "ssm", 1.3)(
    partial(_ssd, 2, 2048, True)
)
workload("ssd_chunk_scan step bf16 64x24x64 n128", "ssm")(partial(_ssd_step, 64))
workload("causal_conv1d bf16 8x1536x4096", "ssm")(partial(_convolution, False))
workload("causal_conv1d bf16 8x1536x4096 channels last", "ssm")(partial(_convolution, True))
workload("causal_conv1d bf16 8x1536x4096 with backward", "ssm")(partial(_convolution, True, True))
