"""Workloads of the random family."""

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("dropout bf16 16384x8192", "random", 1.25)
def dropout() -> Case:
    def check(ours: torch.Tensor, reference: torch.Tensor) -> None:
        both = (ours != 0) & (reference != 0)
        torch.testing.assert_close(ours[both], reference[both])
        torch.testing.assert_close(both.float().mean().item(), 0.81, rtol=0, atol=1e-3)

    peers = {"torch eager": lambda x: F.dropout(x, 0.1)}
    return Case((randn(16384, 8192),), lambda x: bt.dropout(x, 0.1), peers, check=check)
