"""Workloads of the reduce family."""

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, sweep_axes, workload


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


@workload("var bf16 32768x8192 dim 1", "reduce", 0.97)
def row_variance() -> Case:
    return Case((randn(32768, 8192),), lambda x: bt.var(x, 1), {"torch eager": lambda x: x.var(1)})


sweep_axes(
    "reduce",
    (
        *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "var", "std"),
        *("logsumexp", "any", "all", "count_nonzero", "linalg.vector_norm"),
    ),
    {(16384, 8192): (0, 1)},
    torch.bfloat16,
)
sweep_axes(
    "reduce",
    ("sum", "var"),
    {(2**25, 4): (0, 1), (2**21, 49): (1,), (3, 2**25 + 1): (0, 1), (512, 257, 1023): (1,)},
    torch.float32,
)
