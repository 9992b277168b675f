"""Workloads of the fp8 family."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.running import tensors_of
from baracuda_bench.workload import Case, Function, randn, workload


def _cast(x: torch.Tensor, scale: float | torch.Tensor) -> torch.Tensor:
    return (x.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)


def _quantize(x: torch.Tensor, scale: float, history: torch.Tensor) -> torch.Tensor:
    history[0] = torch.maximum(history[0], x.abs().max())
    return _cast(x, scale)


def _cast_transpose(*arguments: Any) -> Any:
    codes = _quantize(*arguments)
    return codes, codes.T.contiguous()


def _per_token(x: torch.Tensor) -> Any:
    amax = x.abs().amax(-1, keepdim=True).float()
    return _cast(x, 448 / amax), amax / 448


def _case(op: str, eager: Function, scaled: bool) -> Case:
    more = (64.0, torch.zeros(16, device="cuda")) if scaled else ()
    return Case(
        (randn(16384, 8192), *more), getattr(bt, op), {"torch eager": eager}, compiles=False
    )


_CASTS: dict[str, tuple[Function, bool]] = {
    "fp8_quantize": (_quantize, True),
    "fp8_cast_transpose": (_cast_transpose, True),
    "fp8_quantize_per_token": (_per_token, False),
}
for _op, _how in _CASTS.items():
    workload(f"{_op} bf16 16384x8192", "fp8")(partial(_case, _op, *_how))


@workload("fp8_dequantize 16384x8192 to bf16", "fp8")
def dequantize() -> Case:
    return Case(
        (_cast(randn(16384, 8192), 64.0),),
        lambda x: bt.fp8_dequantize(x, 0.25, dtype="bfloat16"),
        {"torch eager": lambda x: x.bfloat16() * 0.25},
        compiles=False,
    )


_LINE, _SQUARE = (1, 128), (128, 128)
_RECIPES = {_LINE: "BlockWise1x128", _SQUARE: "BlockWise128x128"}
Block = tuple[int, int]


def _in_blocks(x: torch.Tensor, block: Block) -> torch.Tensor:
    return x.reshape(-1, block[0], x.shape[1] // block[1], block[1])


def _blockwise(x: torch.Tensor, block: Block) -> Any:
    blocks = _in_blocks(x, block)
    amax = blocks.abs().amax((1, 3), keepdim=True).float()
    return _cast(blocks, 448 / amax).reshape(x.shape).contiguous(), amax[:, 0, :, 0] / 448


def _widened(codes: torch.Tensor, scales: torch.Tensor, block: Block) -> torch.Tensor:
    scaled = _in_blocks(codes.float(), block) * scales[:, None, :, None]
    return scaled.bfloat16().reshape(codes.shape)


def _within(share: float, ours: Any, theirs: Any) -> None:
    for found, wanted in zip(tensors_of(ours), tensors_of(theirs), strict=True):
        error = (found.float() - wanted.float()).norm() / wanted.float().norm()
        assert error < share, f"the relative error is {error:.3g}"


def _quantize_blocks(block: Block, transposed: bool) -> Case:
    x, ours = randn(16384, 8192), partial(bt.fp8_quantize_blockwise, block=block)
    peers = {"torch eager": partial(_blockwise, block=block)}
    return Case((x.T if transposed else x,), ours, peers, check=partial(_within, 0.01))


def _dequantize_blocks(block: Block) -> Case:
    ours = partial(bt.fp8_dequantize_blockwise, block=block, dtype="bfloat16")
    peers = {"torch eager": partial(_widened, block=block)}
    return Case(_blockwise(randn(16384, 8192), block), ours, peers)


for _block in _RECIPES:
    _size = "{}x{}".format(*_block)
    for _transposed in False, True:
        _name = f"fp8_quantize_blockwise {_size} bf16 16384x8192{', transposed' * _transposed}"
        workload(_name, "fp8")(partial(_quantize_blocks, _block, _transposed))
    _name = f"fp8_dequantize_blockwise {_size} 16384x8192 to bf16"
    workload(_name, "fp8")(partial(_dequantize_blocks, _block))


def _product(m: int, n: int, k: int, block: Block, against_bf16: bool) -> Case:
    """Scales lie as PyTorch needs them."""
    (a, scale_a), (b, scale_b) = _blockwise(randn(m, k), _LINE), _blockwise(randn(n, k), block)
    dense = (_widened(a, scale_a, _LINE), _widened(b, scale_b, block).T) if against_bf16 else ()
    scale_a, scale_b = scale_a.mT.contiguous().mT, scale_b.mT
    scale_b = scale_b.contiguous().mT if block == _LINE else scale_b

    def calling(function: Function, recipe: Function) -> Function:
        first, second = recipe(_RECIPES[_LINE]), recipe(_RECIPES[block])
        return lambda a, b, s, t, *_: function(a, b, s, first, t, second)

    peers: dict[str, Function] = (
        {"torch bf16": lambda *given: torch.matmul(*given[-2:])}
        if against_bf16
        else {"torch eager": calling(F.scaled_mm, partial(getattr, F.ScalingType))}
    )
    inputs, traffic = (a, b.T, scale_a, scale_b, *dense), (m + n) * k + 2 * m * n
    ours, check = calling(bt.scaled_mm, str), partial(_within, 0.01)
    return Case(inputs, ours, peers, traffic, compiles=False, check=check)


# DeepSeek-V3's attention output and an expert's gate and up, and Qwen3-32B's down projection.
for _m, _n, _k in (4096, 7168, 16384), (4096, 4096, 7168), (4096, 5120, 25600):
    _name = f"scaled_mm 1x128 by 128x128, {_m}x{_n}x{_k}, against bf16"
    workload(_name, "fp8", 1.6)(partial(_product, _m, _n, _k, _SQUARE, True))
for _m, _n, _k, _block in (
    (4096, 7168, 16384, _SQUARE),
    (4096, 24576, 1536, _SQUARE),
    (64, 7168, 16384, _SQUARE),
    (7168, 16384, 4096, _LINE),
):
    _name = f"scaled_mm 1x128 by {_block[0]}x128, {_m}x{_n}x{_k}"
    workload(_name, "fp8")(partial(_product, _m, _n, _k, _block, False))


def _linear(rows: int, features: int, depth: int, backward: bool) -> Case:
    """A product of two e4m3 codes is off by under 4% in the mean square."""
    inputs, check = (randn(rows, depth), randn(features, depth)), partial(_within, 0.04)
    peers = {"torch bf16": F.linear}
    return Case(inputs, bt.fp8_linear, peers, compiles=False, backward=backward, check=check)


for _m, _n, _k in (4096, 7168, 16384), (16384, 4096, 7168):
    for _backward in False, True:
        _name = f"fp8_linear bf16 {_m}x{_k} to {_n}{', forward and backward' * _backward}"
        workload(_name, "fp8")(partial(_linear, _m, _n, _k, _backward))
