"""Workloads of the loss family."""

from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randint, randn, workload


@workload("cross_entropy bf16 4096x131072 fwd+bwd", "loss", 1.25)
def cross_entropy() -> Case:
    x = randn(4096, 131072)
    peers = {"torch eager": F.cross_entropy}
    return Case(
        (x, randint(131072, 4096)),
        bt.cross_entropy,
        peers,
        3 * x.nbytes,
        backward=True,
        check=_agrees_loosely,
    )


def _agrees_loosely(ours: Any, reference: Any) -> None:
    """PyTorch rounds log-probabilities to bf16, which moves each probability by up to 3%."""
    torch.testing.assert_close(ours, reference, rtol=0.07, atol=1e-12)
