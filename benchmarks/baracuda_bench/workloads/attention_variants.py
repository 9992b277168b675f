"""Workloads of attention with modified scores and masks, against PyTorch's flex_attention."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn
from baracuda_bench.workloads.attention_prefill import Shape, both_passes

_WINDOW, _CAP = 1024, 50.0
_DOCUMENTS = ((3000, 700, 1500, 92, 2900), (410, 5200, 1300, 1282))  # lengths, for each sequence


def _against_flex(
    shape: Shape, backward: bool, ours: Function, mask_mod: Function, score_mod: Function | None
) -> Case:
    torch.compiler.reset()  # past Dynamo's limit of recompilations, the peer would run unfused
    peer = partial(
        torch.compile(flex_attention, dynamic=False),
        score_mod=score_mod,
        block_mask=create_block_mask(mask_mod, shape.batch, None, shape.length, shape.length),
        enable_gqa=shape.heads != shape.key_heads,
    )
    return Case(
        shape.operands(),
        lambda *qkv: ours(*qkv)[0],
        {"torch flex": peer},
        compiles=False,
        backward=backward,
    )


def _window(shape: Shape, backward: bool) -> Case:
    def near(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (i >= j) & (i - j < _WINDOW)

    ours = partial(bt.flash_attention, causal=True, window=(_WINDOW - 1, 0))
    return _against_flex(shape, backward, ours, near, None)


def _soft_cap(shape: Shape, backward: bool) -> Case:
    def capped(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return _CAP * torch.tanh(score / _CAP)

    ours = partial(bt.flash_attention, causal=True, softcap=_CAP)
    return _against_flex(shape, backward, ours, lambda b, h, i, j: i >= j, capped)


def _documents(shape: Shape, backward: bool) -> Case:
    """Causal within documents, with a bias for each head and distance."""
    document = torch.stack([torch.repeat_interleave(torch.tensor(n)) for n in _DOCUMENTS])
    document = document.to("cuda", torch.int32)
    bias = randn(shape.heads, 2 * shape.length - 1, dtype=torch.float32)
    middle = shape.length - 1

    def within(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return (i >= j) & (document[b, i] == document[b, j])

    def biased(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return score + bias[h, i - j + middle]

    def ours(q: Tensor, k: Tensor, v: Tensor) -> object:
        return bt.flex_attention(q, k, v, score_mod=biased, mask_mod=within)

    return _against_flex(shape, backward, ours, within, biased)


for _name, _build, _shape, _target in (
    (f"window {_WINDOW} attention", _window, Shape(2, 32, 8, 8192, 128), 1.4),
    ("soft cap attention", _soft_cap, Shape(4, 32, 16, 4096, 128), 1.4),
    ("documents and bias attention", _documents, Shape(2, 32, 32, 8192, 128), 1.2),
):
    both_passes(f"{_name} {_shape}", _target, partial(_build, _shape))
