"""Workloads of the shape family."""

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("contiguous bf16 128x256x56x56 to NHWC", "shape", 0.95)
def to_channels_last() -> Case:
    x = randn(128, 256, 56, 56).permute(0, 2, 3, 1)
    return Case((x,), bt.contiguous, {"torch eager": lambda x: x.contiguous()})
