"""Workloads of the softmax family."""

import baracuda_torch as bt
from baracuda_bench.peers import liger
from baracuda_bench.workload import Case, randn, workload


def _softmax(rows: int, columns: int) -> Case:
    return Case(
        (randn(rows, columns),),
        lambda x: bt.softmax(x, -1),
        {"torch eager": lambda x: x.softmax(-1)},
        optional={"liger": lambda: liger("softmax", "LigerSoftmaxFunction")},
    )


workload("softmax bf16 32768x4096", "softmax", 0.98)(lambda: _softmax(32768, 4096))
workload("softmax bf16 1024x131072", "softmax", 1.5)(lambda: _softmax(1024, 131072))
