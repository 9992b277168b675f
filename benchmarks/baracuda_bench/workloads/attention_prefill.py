"""Workloads of plain prefill attention, against cuDNN and FlashAttention 3."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload
from baracuda_core import Preference

_OWN = Preference(backend="kernel")
_PAGE = 16


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    length: int
    size: int

    def __str__(self) -> str:
        heads = self.heads if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        return f"bf16 {self.batch}x{heads}x{self.length}x{self.size}"

    def operands(self) -> tuple[Tensor, ...]:
        """[batch, heads, length, size], with a token's heads together, as projections give them."""
        counts = self.heads, self.key_heads, self.key_heads
        return tuple(randn(self.batch, self.length, n, self.size).transpose(1, 2) for n in counts)

    def offsets(self) -> Tensor:
        return torch.arange(self.batch + 1, dtype=torch.int32, device="cuda") * self.length

    def packed(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(0, 1)

    def unpacked(self, x: Tensor) -> Tensor:
        return x.view(self.batch, self.length, *x.shape[1:]).transpose(1, 2)


def both_passes(name: str, target: float, build: Callable[[bool], Case], note: str = "") -> None:
    for suffix, backward in (("", False), (" fwd+bwd", True)):
        workload(f"{name}{suffix}{note}", "attention", target)(partial(build, backward))


def _torch(backend: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        grouped = q.shape[1] != k.shape[1]
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


_cudnn = partial(_torch, SDPBackend.CUDNN_ATTENTION)


def _flashinfer(shape: Shape, causal: bool) -> Function:
    wrapper = importlib.import_module("flashinfer").BatchPrefillWithRaggedKVCacheWrapper(
        torch.zeros(128 << 20, dtype=torch.uint8, device="cuda"), "NHD", backend="fa3"
    )
    wrapper.plan(
        *(shape.offsets(), shape.offsets(), shape.heads, shape.key_heads, shape.size),
        causal=causal,
        q_data_type=torch.bfloat16,
    )
    return lambda *qkv: shape.unpacked(wrapper.run(*map(shape.packed, qkv)))


def _default(backward: bool) -> Case:
    flash = partial(_torch, SDPBackend.FLASH_ATTENTION, True)
    return Case(
        tuple(randn(4, 32, 4096, 128) for _ in range(3)),
        partial(bt.scaled_dot_product_attention, is_causal=True),
        {"torch flash": flash, "cudnn": partial(_cudnn, True)},
        compiles=False,
        backward=backward,
    )


def _own(shape: Shape, causal: bool, backward: bool, with_flashinfer: bool = True) -> Case:
    optional = {"flashinfer": partial(_flashinfer, shape, causal)}
    return Case(
        shape.operands(),
        partial(bt.scaled_dot_product_attention, is_causal=causal, enable_gqa=True, prefer=_OWN),
        {"cudnn": partial(_cudnn, causal)},
        compiles=False,
        backward=backward,
        optional=optional if with_flashinfer and not backward else {},
    )


def _packed(shape: Shape, backward: bool) -> Case:
    offsets = shape.offsets()

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        bounds = offsets, offsets, shape.length, shape.length
        output: Tensor = bt.varlen_attn(q, k, v, *bounds, window_size=(-1, 0), enable_gqa=True)
        return output

    return Case(
        tuple(map(shape.packed, shape.operands())),
        ours,
        {"cudnn": lambda *qkv: shape.packed(_cudnn(True, *map(shape.unpacked, qkv)))},
        compiles=False,
        backward=backward,
    )


def _paged(shape: Shape) -> Case:
    q, k, v = shape.operands()
    offsets = shape.offsets()
    lengths = offsets.diff()
    order = torch.randperm(shape.batch * shape.length // _PAGE, device="cuda")
    table = order.argsort().int().view(shape.batch, -1)
    pages = (shape.packed(x).unflatten(0, (-1, _PAGE))[order] for x in (k, v))

    def ours(q: Tensor, _k: Tensor, _v: Tensor, k_pages: Tensor, v_pages: Tensor) -> Tensor:
        cache = k_pages, v_pages, table, lengths
        output, _ = bt.paged_attention(
            shape.packed(q), offsets, *cache, causal=True, max_queries=shape.length
        )
        return shape.unpacked(output)

    peers = {"cudnn": lambda q, k, v, *_: _cudnn(True, q, k, v)}
    return Case((q, k, v, *pages), ours, peers, traffic=2 * (q.nbytes + k.nbytes), compiles=False)


both_passes("causal attention bf16 4x32x4096x128", 0.95, _default)

for _kind, _shape in (
    ("causal", Shape(16, 32, 32, 1024, 64)),
    ("causal", Shape(2, 32, 8, 8192, 64)),
    ("full", Shape(4, 32, 32, 4096, 64)),
    ("causal", Shape(16, 16, 16, 1024, 128)),
    ("causal", Shape(4, 32, 32, 4096, 128)),
    ("causal", Shape(1, 16, 4, 16384, 128)),
    ("full", Shape(8, 32, 8, 2048, 128)),
    ("causal", Shape(2, 16, 8, 8192, 256)),
    ("full", Shape(4, 8, 8, 4096, 256)),
):
    _build = partial(_own, _shape, _kind == "causal")
    both_passes(f"{_kind} attention {_shape}", 0.95, _build, ", own kernel")

for _shape in (Shape(256, 12, 12, 197, 64), Shape(64, 16, 16, 577, 64)):
    _build = partial(_own, _shape, False, with_flashinfer=False)
    both_passes(f"ViT attention {_shape}", 0.95, _build, ", own kernel")

_shape = Shape(8, 32, 8, 2048, 128)
both_passes(f"packed attention {_shape}", 0.95, partial(_packed, _shape))
_shape = Shape(4, 32, 8, 4096, 128)
workload(f"paged prefill {_shape}, page {_PAGE}", "attention", 0.9)(partial(_paged, _shape))
