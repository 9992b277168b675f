"""Workloads of the reduce family."""

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("sum f32 2^28", "reduce", 0.97)
def full_sum() -> Case:
    return Case((randn(2**28, dtype=torch.float32),), bt.sum, {"torch eager": torch.sum})


@workload("sum bf16 32768x8192 dim 0", "reduce", 0.97)
def column_sum() -> Case:
    return Case((randn(32768, 8192),), lambda x: bt.sum(x, 0), {"torch eager": lambda x: x.sum(0)})


@workload("argmax bf16 2048x131072", "reduce", 1.1)
def argmax() -> Case:
    peers = {"torch eager": lambda x: x.argmax(-1)}
    return Case(
        (randn(2048, 131072),), lambda x: bt.argmax(x, -1), peers, jax=lambda x: x.argmax(-1)
    )
