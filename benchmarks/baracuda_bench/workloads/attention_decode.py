"""Workloads of decode attention."""

import importlib
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload

_HEADS, _KEY_HEADS, _SIZE, _PAGE = 32, 8, 128, 16


def _eager(q: Tensor, k: Tensor, v: Tensor, *_: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]


def _cudnn(*inputs: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return _eager(*inputs)


def _dense(batch: int, keys: int) -> Case:
    cache = (randn(batch, _KEY_HEADS, keys, _SIZE) for _ in range(2))
    lengths = torch.full((batch,), keys, dtype=torch.int32, device="cuda")
    inputs = randn(batch, _HEADS, _SIZE), *cache, lengths
    return Case(
        inputs, bt.decode_attention, {"torch eager": _eager, "cudnn": _cudnn}, compiles=False
    )


def _page_table(lengths: Sequence[int], page: int = _PAGE) -> tuple[Tensor, Tensor]:
    """Shuffled pages, and which of its entries are in use."""
    counts = torch.tensor([-(-n // page) for n in lengths], device="cuda")
    used = torch.arange(int(counts.max()), device="cuda") < counts[:, None]
    table = torch.zeros(used.shape, dtype=torch.int32, device="cuda")
    table[used] = torch.randperm(int(counts.sum()), dtype=torch.int32, device="cuda")
    return table, used


def _gathered(sizes: Sequence[int], q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
    """PyTorch has no paged decode: each sequence's pages are gathered first."""

    def keys(pages: Tensor, b: int) -> Tensor:
        rows = pages[table[b, : -(-sizes[b] // _PAGE)]].flatten(0, 1)[: sizes[b]]
        return rows.to(q.dtype).transpose(0, 1)[None]

    return torch.cat([_eager(q[b, None], keys(k, b), keys(v, b)) for b in range(len(sizes))])


def _paged(sizes: Sequence[int], stored: torch.dtype = torch.bfloat16) -> Case:
    table, used = _page_table(sizes)
    lengths = torch.tensor(sizes, dtype=torch.int32, device="cuda")
    pages = (randn(int(used.sum()), _PAGE, _KEY_HEADS, _SIZE).to(stored) for _ in range(2))

    def with_flashinfer() -> Function:
        wrapper = importlib.import_module("flashinfer").BatchDecodeWithPagedKVCacheWrapper(
            torch.zeros(256 << 20, dtype=torch.uint8, device="cuda"),
            "NHD",
            use_tensor_cores=True,
            backend="fa2",
        )
        starts = F.pad(used.sum(1).cumsum(0), (1, 0)).int()
        wrapper.plan(
            *(starts, table[used], (lengths - 1) % _PAGE + 1, _HEADS, _KEY_HEADS, _SIZE, _PAGE),
            q_data_type=torch.bfloat16,
            kv_data_type=stored,
        )
        return lambda q, k, v, *_: wrapper.run(q, (k, v))

    return Case(
        (randn(len(sizes), _HEADS, _SIZE), *pages, table, lengths),
        bt.paged_decode_attention,
        {"torch eager": lambda *inputs: _gathered(sizes, *inputs[:4])},
        compiles=False,
        optional={"flashinfer": with_flashinfer} if stored is torch.bfloat16 else {},
    )


def _latent(batch: int, heads: int, keys: int, page: int) -> Case:
    """The peer gets the same latents unpaged."""
    table, _ = _page_table([keys] * batch, page)
    lengths = torch.full((batch,), keys, dtype=torch.int32, device="cuda")
    q, pages = randn(batch, heads, 576), randn(table.numel(), page, 576)

    def products(q: Tensor, latents: Tensor, *_: Tensor) -> Tensor:
        weights = torch.softmax(torch.bmm(q * 576**-0.5, latents.mT), -1)
        return torch.bmm(weights, latents[..., :512])

    return Case(
        (q, pages[table].flatten(1, 2), pages, table, lengths),
        lambda q, _, *paged: bt.mla_decode_attention(q, *paged),
        {"torch eager": products},
        traffic=pages.nbytes + 2 * batch * heads * (576 + 512),
        compiles=False,
    )


for _batch, _keys in ((64, 4096), (1, 32768)):
    _name = f"bf16 batch {_batch}, 32/8 heads, {_keys} keys"
    workload(f"decode attention {_name}", "attention", 0.97)(partial(_dense, _batch, _keys))
    workload(f"paged decode {_name}, page 16", "attention", 0.98)(partial(_paged, [_keys] * _batch))

_RAGGED = [round(16 * 2048 ** (b * 37 % 64 / 63)) for b in range(64)]
workload("paged decode bf16 batch 64, 16 to 32768 keys", "attention")(partial(_paged, _RAGGED))
workload("paged decode e4m3 batch 64, 4096 keys", "attention")(
    partial(_paged, [4096] * 64, torch.float8_e4m3fn)
)
for _sizes in (
    *((64, _heads, 4096, _page) for _heads in (128, 64) for _page in (16, 64)),
    *((32, 128, 8192, 64), (128, 128, 2048, 16), (64, 16, 4096, 16)),
):
    _name = "MLA decode bf16 batch {}, {} heads, {} keys, page {}".format(*_sizes)
    workload(_name, "attention", 2.0 if _sizes[1] >= 64 else None)(partial(_latent, *_sizes))
