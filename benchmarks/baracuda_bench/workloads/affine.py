"""Workloads of the quant family's integer codes."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload

_ROWS, _COLUMNS, _GROUP = 16384, 8192, 128
_SHARED = {
    "tensor": (1, 1, 1),
    "token": (_ROWS, 1, 1),
    "group": (_ROWS, _COLUMNS // _GROUP, 1),
}


def _within_a_code(ours: Any, theirs: Any) -> None:
    """On a GPU, PyTorch divides by a number through its reciprocal, which moves a few ties."""
    for mine, other in zip(ours, theirs, strict=True):
        step = 0 if mine.is_floating_point() else 1
        torch.testing.assert_close(mine.float(), other.float(), rtol=1e-5, atol=step)


def _case(inputs: tuple[Any, ...], ours: Function, eager: Function, **options: Any) -> Case:
    return Case(inputs, ours, {"torch eager": eager}, compiles=False, **options)


def _grouped(x: Tensor, size: int = _GROUP) -> Tensor:
    return x.view(*x.shape[:-1], -1, size)


def _rounded(x: Tensor, scales: Tensor) -> Tensor:
    return (x.float() * (1 / scales)).round().clamp(-128, 127).char()


def _scales(*shape: int) -> Tensor:
    return (torch.rand(shape, device="cuda") + 1) / 100


def _codes(*shape: int) -> Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8, device="cuda")


def _quantize(per: str) -> Case:
    return _case(
        (randn(_ROWS, _COLUMNS), _scales(*_SHARED[per])),
        getattr(bt, f"quantize_per_{per}"),
        lambda x, scales: _rounded(_grouped(x), scales).flatten(1),
    )


def _dequantize(per: str) -> Case:
    return _case(
        (_codes(_ROWS, _COLUMNS), _scales(*_SHARED[per])),
        getattr(bt, f"dequantize_per_{per}"),
        lambda codes, scales: (_grouped(codes) * scales).flatten(1),
    )


def _dynamic(per: str) -> Case:
    def eager(x: Tensor) -> tuple[Tensor, Tensor]:
        shared = [d for d, n in enumerate(_SHARED[per]) if n == 1]
        scales = _grouped(x).abs().amax(shared, keepdim=True).float() / 127
        return _rounded(_grouped(x), scales).flatten(1), scales.flatten()

    def ours(x: Tensor) -> tuple[Tensor, Tensor]:
        codes, scales, _ = bt.dynamic_quantize(x, per)
        return codes, scales.flatten()

    return _case((randn(_ROWS, _COLUMNS),), ours, eager, check=_within_a_code)


_SIZE = f"{_ROWS}x{_COLUMNS}"
for _per in "tensor", "token", "group":
    workload(f"quantize_per_{_per} bf16 {_SIZE}", "quant")(partial(_quantize, _per))
    workload(f"dequantize_per_{_per} int8 {_SIZE}", "quant")(partial(_dequantize, _per))
    workload(f"dynamic_quantize per {_per} bf16 {_SIZE}", "quant")(partial(_dynamic, _per))


@workload(f"fake_quantize_per_channel_affine f32 {_SIZE}, with gradient", "quant")
def fake_quantize() -> Case:
    rest = _scales(_ROWS), torch.zeros(_ROWS, dtype=torch.int32, device="cuda"), 0, -128, 127
    return _case(
        (randn(_ROWS, _COLUMNS, dtype=torch.float32),),
        lambda x: bt.fake_quantize_per_channel_affine(x, *rest),
        lambda x: torch.fake_quantize_per_channel_affine(x, *rest),
        backward=True,
    )


def _nibbles(codes: Tensor) -> Tensor:
    return torch.stack([codes & 15, codes >> 4], -1).flatten(-2)


def _quantize_kv(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    groups = _grouped(x, 64).float()
    least, greatest = groups.aminmax(dim=-1, keepdim=True)
    scales = (greatest - least) / 15
    codes = ((groups - least) / scales).round().byte().flatten(-2)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0], least[..., 0]


@workload("quantize_kv_int4 bf16 131072x8x128, group 64", "quant")
def quantize_kv() -> Case:
    return _case(
        (randn(131072, 8, 128),),
        partial(bt.quantize_kv_int4, group_size=64),
        _quantize_kv,
        check=lambda *both: _within_a_code(*((_nibbles(r[0]), *r[1:]) for r in both)),
    )


@workload("dequantize_kv_int4 131072x8x128 to bf16, group 64", "quant")
def dequantize_kv() -> Case:
    def eager(codes: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
        groups = _grouped(_nibbles(codes), 64) * scales[..., None] + offsets[..., None]
        return groups.flatten(-2).bfloat16()

    inputs = _quantize_kv(randn(131072, 8, 128))
    return _case(inputs, partial(bt.dequantize_kv_int4, dtype="bfloat16"), eager)


def _linear(rows: int) -> Case:
    def eager(x: Tensor, weight: Tensor, weight_scales: Tensor) -> Tensor:
        scales = x.abs().amax(1, keepdim=True).float() / x.new_full((), 127).float()
        return (torch._int_mm(_rounded(x, scales), weight.T) * scales * weight_scales).to(x.dtype)

    inputs = randn(rows, 4096), _codes(14336, 4096), _scales(14336) / 64
    return _case(inputs, bt.quantized_linear, eager)


for _rows in 32, 4096:
    workload(f"quantized_linear bf16 {_rows}x4096 to 14336", "quant")(partial(_linear, _rows))
