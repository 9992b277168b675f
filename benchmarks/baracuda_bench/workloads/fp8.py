"""Workloads of the fp8 family."""

from functools import partial
from typing import Any

import torch

import baracuda_torch as bt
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
