"""Workloads of the norm family."""

from typing import Any

import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.peers import liger
from baracuda_bench.workload import Case, randn, workload


def _rms_norm(backward: bool) -> Case:
    def with_liger() -> Any:
        function = liger("rms_norm", "LigerRMSNormFunction")
        return lambda x, w: function(x, w, 1e-6)

    x = randn(32768, 4096)
    return Case(
        (x, randn(4096)),
        lambda x, w: bt.rms_norm(x, (4096,), w, 1e-6),
        {"torch eager": lambda x, w: F.rms_norm(x, (4096,), w, 1e-6)},
        traffic=x.nbytes * (5 if backward else 2),
        backward=backward,
        optional={"liger": with_liger},
    )


workload("rms_norm bf16 32768x4096", "norm", 0.99)(lambda: _rms_norm(False))
workload("rms_norm bf16 32768x4096 fwd+bwd", "norm", 1.0)(lambda: _rms_norm(True))
