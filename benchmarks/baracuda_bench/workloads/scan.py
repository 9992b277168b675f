"""Workloads of the scan family."""

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, sweep_axes, workload


def _cumsum(*shape: int) -> Case:
    peers = {"torch eager": lambda x: x.cumsum(0)}
    inputs = (randn(*shape, dtype=torch.float32),)
    return Case(inputs, lambda x: bt.cumsum(x, 0), peers, jax=lambda x: x.cumsum(0))


@workload("cumsum f32 2^27", "scan", 1.1)
def one_line() -> Case:
    return _cumsum(2**27)


@workload("cumsum f32 8192x8192 dim 0", "scan", 1.7)
def columns() -> Case:
    return _cumsum(8192, 8192)


@workload("nancumsum float32 8192x8192 dim 1", "scan")
def past_nan() -> Case:
    inputs = randn(8192, 8192, dtype=torch.float32), 1
    peers = {"torch eager": lambda x, dim: x.masked_fill(x.isnan(), 0).cumsum(dim)}
    return Case(inputs, bt.nancumsum, peers, compiles=False)


sweep_axes(
    "scan",
    (
        "cumsum",
        "cumprod",
        "cummax",
        "cummin",
        "logcumsumexp",
        "diff",
        "gradient",
        "trapezoid",
        "cumulative_trapezoid",
    ),
    {(8192, 8192): (0, 1)},
    torch.float32,
)
sweep_axes(
    "scan",
    ("cumsum",),
    {(2**22, 16): (1,), (2**26 + 1,): (0,), (2**16, 1024): (0,), (256, 257, 1023): (1, 2)},
    torch.float32,
)
