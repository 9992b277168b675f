"""Workloads of the embedding family."""

import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randint, randn, workload


@workload("embedding bf16 32768 of 131072x4096", "embedding", 0.98)
def embedding() -> Case:
    inputs = randint(131072, 32768), randn(131072, 4096)
    return Case(inputs, bt.embedding, {"torch eager": F.embedding}, 2 * 32768 * 4096 * 2)
