"""Workloads of the embedding family."""

from functools import partial

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randint, randn, workload


@workload("embedding bf16 32768 of 131072x4096", "embedding", 0.98)
def embedding() -> Case:
    inputs = randint(131072, 32768), randn(131072, 4096)
    return Case(inputs, bt.embedding, {"torch eager": F.embedding}, 2 * 32768 * 4096 * 2)


@workload("embedding bf16 32768 of 131072x4096, with backward", "embedding")
def embedding_backward() -> Case:
    inputs = randint(131072, 32768), randn(131072, 4096)
    traffic = (3 * 32768 + 131072) * 4096 * 2
    peers = {"torch eager": F.embedding}
    return Case(inputs, bt.embedding, peers, traffic, compiles=False, backward=True)


def _bags(mode: str) -> Case:
    inputs = randint(1 << 20, 32768, 32), randn(1 << 20, 128, dtype=torch.float32)
    ours, peer = (partial(f, mode=mode) for f in (bt.embedding_bag, F.embedding_bag))
    return Case(inputs, ours, {"torch eager": peer}, compiles=False)


for _mode in ("sum", "mean", "max"):
    workload(f"embedding_bag f32 32768x32 of 2^20x128 {_mode}", "embedding")(partial(_bags, _mode))
