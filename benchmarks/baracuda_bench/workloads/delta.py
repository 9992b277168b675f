"""Workloads of the delta family: a linear-attention layer of Qwen3-Next, beside fla-core."""

import importlib
from functools import partial
from math import inf
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.peers import transformers_fallback
from baracuda_bench.running import agree_in_bf16
from baracuda_bench.workload import Case, Function, randn, workload

_UNIT: dict[str, Any] = {"use_qk_l2norm_in_kernel": True}


def _inputs(batch: int, length: int, heads: int = 32, size: int = 128) -> tuple[Any, ...]:
    q, k, v = (randn(batch, length, heads, size) for _ in range(3))
    g = F.logsigmoid(randn(batch, length, heads, dtype=torch.float32)) / 8
    return q, k, v, g, randn(batch, length, heads).sigmoid()


def _output(function: Function) -> Function:
    return lambda *inputs: function(*inputs, **_UNIT)[0]


def _fla(name: str) -> Function:
    function: Function = getattr(importlib.import_module("fla.ops.gated_delta_rule"), name)
    return function


def _chunked(batch: int, length: int, backward: bool = False) -> Case:
    """Under Triton 3.6, fla-core refuses to run its backward pass on Hopper."""
    plain = transformers_fallback("qwen3_next", "torch_chunk_gated_delta_rule")
    return Case(
        _inputs(batch, length),
        partial(bt.gated_delta_rule, **_UNIT),
        {"transformers": _output(plain)},
        compiles=False,
        backward=backward,
        against_forward=backward,
        memory=inf,
        check=agree_in_bf16,
        optional={} if backward else {"fla": lambda: _output(_fla("chunk_gated_delta_rule"))},
    )


def _step(batch: int) -> Case:
    def stepping(function: Function) -> Function:
        return lambda state, *inputs: function(
            *inputs, initial_state=state, output_final_state=True, **_UNIT
        )

    def fla() -> Function:
        step = _fla("fused_recurrent_gated_delta_rule")
        return stepping(lambda q, k, v, g, beta, **more: step(q, k, v, g=g, beta=beta, **more))

    plain = transformers_fallback("qwen3_next", "torch_recurrent_gated_delta_rule")
    inputs = randn(batch, 32, 128, 128, dtype=torch.float32), *_inputs(batch, 1)
    peers = {"transformers": stepping(plain)}
    return Case(inputs, stepping(bt.gated_delta_rule), peers, compiles=False, optional={"fla": fla})


workload("gated_delta_rule bf16 4x4096x32x128", "delta", 1.5)(partial(_chunked, 4, 4096))
workload("gated_delta_rule bf16 1x16384x32x128", "delta", 1.5)(partial(_chunked, 1, 16384))
workload("gated_delta_rule bf16 4x4096x32x128 with backward", "delta", 1 / (1 + 3))(
    partial(_chunked, 4, 4096, True)
)
workload("gated_delta_rule step bf16 64x32x128", "delta")(partial(_step, 64))
