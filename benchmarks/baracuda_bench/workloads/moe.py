"""Workloads of the moe family, on the shapes of Mixtral 8x7B, Qwen3-MoE and gpt-oss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import baracuda_torch as bt
from baracuda_bench.peers import liger
from baracuda_bench.workload import Case, Function, randint, randn, workload
from baracuda_bench.workloads.packed import FORMATS

_EXPERTS, _K, _HIDDEN, _INNER = 8, 2, 4096, 14336


def _ours(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    ids, weights = bt.moe_topk_routing(logits, _K)
    rows, offsets, permutation = bt.moe_permute(x, ids, _EXPERTS)
    hidden = bt.silu_mul(*bt.grouped_mm(rows, gate_up.mT, offs=offsets[1:]).chunk(2, 1))
    results = bt.grouped_mm(hidden, down.mT, offs=offsets[1:])
    combined: Tensor = bt.moe_unpermute(results, permutation, weights)
    return combined


def _loop(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    top, result = logits.topk(_K), torch.zeros_like(x)
    weights = top.values.softmax(1).to(x.dtype)
    for expert in top.indices.unique().tolist():
        tokens, choices = torch.where(top.indices == expert)
        gate, up = F.linear(x[tokens], gate_up[expert]).chunk(2, 1)
        rows = F.linear(F.silu(gate) * up, down[expert])
        result.index_add_(0, tokens, rows * weights[tokens, choices, None])
    return result


def _by_expert(ids: Tensor) -> tuple[Tensor, Tensor]:
    """The choices in order, and where each expert's end."""
    ids, order = ids.flatten().sort()
    experts = torch.arange(_EXPERTS, device=ids.device)
    return order, torch.searchsorted(ids, experts, right=True).int()


def _grouped(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    top = logits.topk(_K)
    order, ends = _by_expert(top.indices)
    gate, up = F.grouped_mm(x[order // _K], gate_up.mT, offs=ends).chunk(2, 1)
    rows = F.grouped_mm(F.silu(gate) * up, down.mT, offs=ends)[order.argsort()]
    return (rows.view(len(x), _K, -1) * top.values.softmax(1).to(x.dtype)[..., None]).sum(1)


def _layer(tokens: int, name: str, peer: Callable[..., Tensor]) -> Case:
    gate_up = randn(_EXPERTS, 2 * _INNER, _HIDDEN).mul_(_HIDDEN**-0.5)
    down = randn(_EXPERTS, _HIDDEN, _INNER).mul_(_INNER**-0.5)
    inputs = randn(tokens, _HIDDEN), randn(tokens, _EXPERTS, dtype=torch.float32), gate_up, down
    traffic = (gate_up.nbytes + down.nbytes) * min(tokens * _K, _EXPERTS) // _EXPERTS
    return Case(inputs, _ours, {name: peer}, traffic, compiles=False)


for _tokens in 1, 64, 4096:
    workload(f"expert layer, {_tokens} tokens, against a loop", "moe", 1.0)(
        partial(_layer, _tokens, "torch loop", _loop)
    )
workload("expert layer, 4096 tokens, against grouped_mm", "moe", 1 / 1.1)(
    partial(_layer, 4096, "torch grouped_mm", _grouped)
)


def _transformers(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, weights: Tensor) -> Any:
    """Its grouped_mm path, in a module that has no weights of its own."""
    from transformers import MixtralConfig
    from transformers.integrations.moe import grouped_mm_experts_forward
    from transformers.models.mixtral.modeling_mixtral import MixtralExperts

    config = MixtralConfig(num_local_experts=len(down), hidden_size=32, intermediate_size=1)
    experts: Any = MixtralExperts(config)
    del experts.gate_up_proj, experts.down_proj
    experts.gate_up_proj, experts.down_proj = gate_up, down
    return grouped_mm_experts_forward(experts, x, ids, weights)


def _liger() -> Function:
    apply = liger("fused_moe", "LigerFusedMoEFunction")
    return lambda x, gate_up, down, ids, weights: apply(x, gate_up, down, ids.int(), weights)


def _training(k: int, experts: int, hidden: int, inner: int) -> Case:
    gate_up = randn(experts, 2 * inner, hidden).mul_(hidden**-0.5)
    down = randn(experts, hidden, inner).mul_(inner**-0.5)
    top = randn(8192, experts, dtype=torch.float32).topk(k)
    return Case(
        (randn(8192, hidden), gate_up, down, top.indices, top.values.softmax(1).bfloat16()),
        bt.moe_mlp,
        {"transformers grouped_mm": _transformers},
        compiles=False,
        backward=True,
        memory=1.0,
        optional={"liger": _liger},
    )


for _sizes in (8, 128, 2048, 768), (_K, _EXPERTS, _HIDDEN, _INNER):
    _title = "moe_mlp bf16 8192 tokens, {} of {} experts of {}x{} fwd+bwd".format(*_sizes)
    workload(_title, "moe", 1.25)(partial(_training, *_sizes))


def _product(rows: int, depth: int, columns: int, backward: bool) -> Case:
    shares = torch.tensor([1000, 2056, 3064, 4104, 5096, 6152, 7176, 8192], device="cuda")
    return _grouped_product((shares * rows // 8192).int(), depth, columns, backward)


def _grouped_product(ends: Tensor, depth: int, columns: int, backward: bool) -> Case:
    return Case(
        (randn(int(ends[-1]), depth), randn(len(ends), columns, depth)),
        lambda x, w: bt.grouped_mm(x, w.mT, offs=ends),
        {"torch eager": lambda x, w: F.grouped_mm(x, w.mT, offs=ends)},
        compiles=False,
        backward=backward,
    )


for _rows, _depth, _columns, _backward in (
    (8192, _HIDDEN, _INNER, False),
    (8192, _INNER, _HIDDEN, False),
    (1024, _HIDDEN, _INNER, False),
    (128, _HIDDEN, _INNER, False),
    (8192, _HIDDEN, _HIDDEN, True),
):
    _title = f"grouped_mm bf16 {_rows}x{_depth} to {_columns}, 8 groups"
    workload(_title + ", with gradients" * _backward, "moe")(
        partial(_product, _rows, _depth, _columns, _backward)
    )


def _many_experts(share: int, depth: int, columns: int) -> Case:
    ends = randint(128, 128 * share).bincount(minlength=128).cumsum(0).int()
    return _grouped_product(ends, depth, columns, True)


for _share, _depth, _columns in (256, 2048, 1536), (512, 768, 2048), (384, 2880, 2880):
    _title = f"grouped_mm bf16 128 experts of {_share}x{_depth} to {_columns} fwd+bwd"
    workload(_title, "moe", 1.1)(partial(_many_experts, _share, _depth, _columns))


def _packed(tokens: int) -> Case:
    blocks, format = FORMATS["Q4_K"][1](_EXPERTS * _INNER, _HIDDEN)
    blocks = blocks.view(_EXPERTS, _INNER, -1)
    dense = bt.gguf_dequantize(blocks, format, torch.bfloat16)

    def grouped(x: Tensor, ids: Tensor, _: Tensor) -> Tensor:
        order, ends = _by_expert(ids)
        rows: Tensor = F.grouped_mm(x[order // _K], dense.mT, offs=ends)
        return rows[order.argsort()].view(tokens, _K, -1)

    return Case(
        (randn(tokens, _HIDDEN), randn(tokens, _EXPERTS).topk(_K).indices, blocks),
        lambda x, ids, experts: bt.moe_gemm(x, experts, ids, format=format),
        {"torch grouped_mm on bf16": grouped},
        blocks.nbytes * min(tokens * _K, _EXPERTS) // _EXPERTS,
        compiles=False,
    )


for _tokens in 1, 64, 512, 4096:
    workload(f"moe_gemm Q4_K {_tokens}x{_HIDDEN} to {_INNER}, 2 of 8", "moe")(
        partial(_packed, _tokens)
    )
