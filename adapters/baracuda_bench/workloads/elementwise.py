"""Workloads of the elementwise family."""

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("add bf16 8192x16384", "elementwise", 0.98)
def add() -> Case:
    return Case((randn(8192, 16384), randn(8192, 16384)), bt.add, {"torch eager": torch.add})


@workload("add f32 8192x8192, one operand transposed", "elementwise", 0.95)
def add_transposed() -> Case:
    a, b = (randn(8192, 8192, dtype=torch.float32) for _ in range(2))
    return Case((a, b.T), bt.add, {"torch eager": torch.add})


@workload("add bf16 16384x8192 + row", "elementwise", 0.98)
def add_row() -> Case:
    return Case((randn(16384, 8192), randn(8192)), bt.add, {"torch eager": torch.add})


@workload("silu_mul bf16 8192x28672, in halves", "elementwise", 0.98)
def silu_mul() -> Case:
    return Case(
        (randn(8192, 28672),),
        lambda x: bt.silu_mul(x[:, 14336:], x[:, :14336]),
        {"torch eager": lambda x: F.silu(x[:, 14336:]) * x[:, :14336]},
    )
