"""Workloads of the ops around attention: positions, caches and merging."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload

Tensor = torch.Tensor


def _rope(interleaved: bool) -> Case:
    def peer(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        cos, sin = cos[:, None], sin[:, None]
        parts = a * cos - b * sin, b * cos + a * sin
        return (torch.stack(parts, -1).flatten(-2) if interleaved else torch.cat(parts, -1)).to(
            x.dtype
        )

    inputs = randn(8, 4096, 32, 128), *bt.rope_tables(4096, 128, device="cuda")
    ours = partial(bt.rope, interleaved=interleaved)
    return Case(inputs, ours, {"torch eager": peer}, compiles=not interleaved)


workload("rope bf16 8x4096x32x128", "attention", 0.98)(partial(_rope, False))
workload("rope bf16 8x4096x32x128, interleaved", "attention")(partial(_rope, True))


@workload("alibi bf16 4x32x1024x1024", "attention")
def alibi() -> Case:
    def peer(scores: Tensor, slopes: Tensor) -> Tensor:
        at = torch.arange(1024, device="cuda")
        return scores + (slopes[:, None, None] * (at - at[:, None])).to(scores.dtype)

    inputs = randn(4, 32, 1024, 1024), randn(32, dtype=torch.float32)
    return Case(inputs, bt.alibi, {"torch eager": peer}, compiles=False)


@workload("reshape_and_cache bf16 65536x8x128", "attention")
def reshape_and_cache() -> Case:
    def ours(*inputs: Tensor) -> Any:
        bt.reshape_and_cache(*inputs)
        return inputs[2:4]

    def peer(k: Tensor, v: Tensor, keys: Tensor, values: Tensor, slots: Tensor) -> Any:
        keys.flatten(0, 1).index_copy_(0, slots, k)
        values.flatten(0, 1).index_copy_(0, slots, v)
        return keys, values

    new, pages = randn(2, 65536, 8, 128), randn(2, 4096, 16, 8, 128)
    inputs = *new, *pages, torch.randperm(65536, device="cuda")
    return Case(inputs, ours, {"torch eager": peer}, 2 * new.nbytes, compiles=False)


@workload("merge_attention_states bf16 2x32768x32x128", "attention")
def merge_attention_states() -> Case:
    def peer(parts: Tensor, lses: Tensor) -> Any:
        return (lses.softmax(0).to(parts.dtype)[..., None] * parts).sum(0), lses.logsumexp(0)

    return Case(
        (randn(2, 32768, 32, 128), randn(2, 32768, 32, dtype=torch.float32)),
        lambda parts, lses: bt.merge_attention_states([*parts], [*lses]),
        {"torch eager": peer},
        compiles=False,
    )


@workload("hyper_connection bf16 8192x4x4096", "attention")
def hyper_connection() -> Case:
    def peer(x: Tensor, pre: Tensor, post: Tensor, res: Tensor) -> Tensor:
        mixing = res.float().exp()
        for _ in range(20):
            mixing = F.normalize(F.normalize(mixing, 1, -2), 1, -1)
        layer = F.rms_norm(pre.sigmoid()[:, None] @ x, x.shape[2:], eps=1e-6)
        return mixing.to(x.dtype) @ x + 2 * post.sigmoid()[..., None] * layer

    inputs = randn(8192, 4, 4096), randn(8192, 4), randn(8192, 4), randn(8192, 4, 4)
    return Case(inputs, bt.hyper_connection, {"torch eager": peer}, compiles=False)
