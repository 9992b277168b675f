"""Workloads of the gemm family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload


@workload("matmul bf16 8192^3", "gemm", 0.97)
def matmul() -> Case:
    inputs = randn(8192, 8192), randn(8192, 8192)
    return Case(inputs, bt.matmul, {"torch eager": torch.matmul}, compiles=False)


@workload("linear bf16 1x4096 to 14336", "gemm", 0.98)
def matvec() -> Case:
    inputs = randn(1, 4096), randn(14336, 4096)
    return Case(inputs, bt.linear, {"torch eager": F.linear}, compiles=False)


def _sparse(m: int, n: int, k: int) -> Case:
    values, positions = bt.sparse24_compress(randn(n, k))
    shifts = torch.arange(0, 8, 2, device="cuda")
    places = (positions[..., None].long() >> shifts & 3).view(n, -1, 2)
    weight = values.new_zeros(n, k // 4, 4).scatter_(2, places, values.view(places.shape))
    return Case(
        (randn(m, k), values, positions, weight.view(n, k)),
        lambda x, values, positions, _: bt.sparse24_gemm(x, values, positions),
        {"torch dense": lambda x, *held: F.linear(x, held[2])},
        traffic=2 * m * (k + n) + values.nbytes + positions.nbytes,
        compiles=False,
    )


workload("sparse24_gemm bf16 8192^3", "gemm", 1.0)(partial(_sparse, 8192, 8192, 8192))
workload("sparse24_gemm bf16 16x4096 to 14336", "gemm")(partial(_sparse, 16, 14336, 4096))
workload("sparse24_gemm bf16 512x4096 to 14336", "gemm")(partial(_sparse, 512, 14336, 4096))


def _bytes(rows: int, columns: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.randint(256, (rows, columns), dtype=torch.uint8, device="cuda").view(dtype)


def _fp8(m: int, n: int) -> tuple[Any, ...]:
    a, b = (randn(8192, 8192).to(torch.float8_e4m3fn) for _ in range(2))
    return a, b.T, randn(m, 1, dtype=torch.float32), randn(1, n, dtype=torch.float32)


def _scaled(recipe: str) -> tuple[Function, Function]:
    return (
        lambda a, b, s, t: bt.scaled_mm(a, b, s, recipe, t, recipe),
        partial(torch._scaled_mm, out_dtype=torch.bfloat16),
    )


def _randn(*shapes: tuple[int, ...], dtype: torch.dtype = torch.bfloat16) -> Callable[[], Any]:
    return lambda: tuple(randn(*shape, dtype=dtype) for shape in shapes)


def _unpacked(x: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device="cuda")
    return (x[..., None] >> shifts).bitwise_and((1 << bits) - 1).flatten(1).view(torch.int8)


def _packed(bits: int, ours: Function) -> Case:
    """Against PyTorch's int8 product of the same numbers, unpacked beforehand."""
    a, b = (_bytes(8192, 1024 * bits, torch.uint8) for _ in range(2))
    x, y = _unpacked(a, bits), _unpacked(b, bits)
    if bits == 1:  # as signs, whose product is K less twice the number that differ
        x, y = 2 * x - 1, 2 * y - 1

    def check(found: torch.Tensor, product: torch.Tensor) -> None:
        torch.testing.assert_close(8192 - 2 * found if bits == 1 else found, product)

    peers = {"torch int8": lambda a, b: torch._int_mm(x, y.T)}
    return Case((a, b.T), ours, peers, compiles=False, check=check)


_SQUARE, _LAYER = (4096, 4096), ((8192, 4096), (4096, 4096), (4096,))
_SWEEPS: dict[str, tuple[Callable[[], Any], Function, Function]] = {
    "matmul f32 4096^3": (_randn(_SQUARE, _SQUARE, dtype=torch.float32), bt.matmul, torch.matmul),
    "matmul f64 4096^3": (_randn(_SQUARE, _SQUARE, dtype=torch.float64), bt.matmul, torch.matmul),
    "bmm bf16 64x1024^3": (_randn(*[(64, 1024, 1024)] * 2), bt.bmm, torch.bmm),
    "addmm bf16 4096^3, a row": (_randn((4096,), _SQUARE, _SQUARE), bt.addmm, torch.addmm),
    "baddbmm bf16 64x1024^3": (_randn(*[(64, 1024, 1024)] * 3), bt.baddbmm, torch.baddbmm),
    "linear bf16 8x1024 to 256": (_randn((8, 1024), (256, 1024)), bt.linear, F.linear),
    "linear bf16 16x4096 to 128": (_randn((16, 4096), (128, 4096)), bt.linear, F.linear),
    "linear_activation bf16 8192x4096^2, gelu": (
        _randn(*_LAYER),
        partial(bt.linear_activation, activation="gelu"),
        lambda *given: F.gelu(F.linear(*given)),
    ),
    "linear_residual bf16 8192x4096^2": (
        _randn(*_LAYER, _LAYER[0]),
        bt.linear_residual,
        lambda x, weight, bias, residual: F.linear(x, weight, bias) + residual,
    ),
    "grouped_gemm bf16 32 of 16..512x1024^2": (
        lambda: ([randn(16 * i, 1024) for i in range(1, 33)], list(randn(32, 1024, 1024))),
        bt.grouped_gemm,
        lambda a, b: [x @ y for x, y in zip(a, b)],
    ),
    "einsum bf16 bqhd,bkhd->bhqk 8x1024x16x128": (
        _randn(*[(8, 1024, 16, 128)] * 2),
        lambda *operands: bt.einsum("bqhd,bkhd->bhqk", operands),
        partial(torch.einsum, "bqhd,bkhd->bhqk"),
    ),
    "dot_general bf16 64x1024^3": (
        _randn(*[(64, 1024, 1024)] * 2),
        lambda a, b: bt.dot_general(a, b, (((2,), (2,)), ((0,), (0,)))),
        lambda a, b: a @ b.mT,
    ),
    "linalg_multi_dot bf16 8192x1024x8192x1024": (
        _randn((8192, 1024), (1024, 8192), (8192, 1024)),
        lambda *chain: bt.linalg_multi_dot(chain),
        lambda *chain: torch.linalg.multi_dot(chain),
    ),
    "scaled_mm e4m3 8192^3, per tensor": (partial(_fp8, 1, 1), *_scaled("TensorWise")),
    "scaled_mm e4m3 8192^3, per row": (partial(_fp8, 8192, 8192), *_scaled("RowWise")),
    "int8_gemm 8192^3": (
        lambda: (_bytes(8192, 8192, torch.int8), _bytes(8192, 8192, torch.int8).T),
        partial(bt.int8_gemm, out_dtype=torch.int32),
        torch._int_mm,
    ),
}

_LONG, _TRIPLES = (1 << 26,), (1 << 24, 3)
# Each is held against PyTorch's function of the same name.
_BY_NAME: dict[str, list[tuple[int, ...]]] = {
    "mm": [_SQUARE] * 2,
    "addbmm": [(1024, 1024), *[(64, 1024, 1024)] * 2],
    "mv": [(16384, 8192), (8192,)],
    "addmv": [(16384,), (16384, 8192), (8192,)],
    "addr": [(8192, 8192), (8192,), (8192,)],
    "outer": [(8192,)] * 2,
    "dot": [_LONG] * 2,
    "vdot": [_LONG] * 2,
    "inner": [_SQUARE] * 2,
    "tensordot": [(4096, 64, 64), (64, 64, 4096)],
    "bilinear": [(8192, 256), (8192, 256), (256, 256, 256)],
    "linalg_vecdot": [(16384, 4096)] * 2,
    "linalg_cross": [_TRIPLES] * 2,
}
for _name, _shapes in _BY_NAME.items():
    _module = {"bilinear": F}.get(_name, torch.linalg if "linalg" in _name else torch)
    _peer = getattr(_module, _name.removeprefix("linalg_"))
    _title = f"{_name} f32 {', '.join('x'.join(map(str, shape)) for shape in _shapes)}"
    _SWEEPS[_title] = _randn(*_shapes, dtype=torch.float32), getattr(bt, _name), _peer


def _sweep(inputs: Callable[[], Any], ours: Function, theirs: Function) -> Case:
    return Case(inputs(), ours, {"torch eager": theirs}, compiles=False)


for _name, _row in _SWEEPS.items():
    workload(_name, "gemm")(partial(_sweep, *_row))
workload("int4_gemm 8192^3", "gemm")(
    partial(_packed, 4, partial(bt.int4_gemm, signed=False, out_dtype=torch.int32))
)
workload("binary_gemm 8192^3", "gemm")(partial(_packed, 1, bt.binary_gemm))
