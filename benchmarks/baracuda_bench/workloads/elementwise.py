"""Workloads of the elementwise family."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload
from baracuda_core import catalog
from baracuda_core.base import dtypes


@workload("add bf16 8192x16384", "elementwise", 0.98)
def add() -> Case:
    return Case((randn(8192, 16384), randn(8192, 16384)), bt.add, {"torch eager": torch.add})


@workload("add f32 8192x8192, one operand transposed", "elementwise", 0.95)
def add_transposed() -> Case:
    a, b = (randn(8192, 8192, dtype=torch.float32) for _ in range(2))
    return Case((a, b.T), bt.add, {"torch eager": torch.add})


@workload("add bf16 16384x8192 + row", "elementwise", 0.98)
def add_row() -> Case:
    return Case((randn(16384, 8192), randn(8192)), bt.add, {"torch eager": torch.add})


@workload("gelu bf16 16384x8192", "elementwise", 1.0)
def gelu() -> Case:
    return Case((randn(16384, 8192),), bt.gelu, {"torch eager": F.gelu})


def _gated(gate: Function) -> Function:
    def peer(x: torch.Tensor) -> Any:
        a, b = x.chunk(2, -1)
        return a * gate(b)

    return peer


@workload("swiglu bf16 8192x28672", "elementwise", 0.98)
def swiglu() -> Case:
    return Case((randn(8192, 28672),), bt.swiglu, {"torch eager": _gated(F.silu)})


def _clamped_gate(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    u = a.clamp(max=7)
    return u * torch.sigmoid(1.702 * u) * (b.clamp(-7, 7) + 1)


def _population_count(x: torch.Tensor) -> torch.Tensor:
    x = x - (x >> 1 & 0x55555555)
    x = (x & 0x33333333) + (x >> 2 & 0x33333333)
    return (x + (x >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24


def _betainc_in_jax(*tensors: torch.Tensor) -> torch.Tensor:
    import jax

    return torch.utils.dlpack.from_dlpack(jax.lax.betainc(*map(jax.numpy.from_dlpack, tensors)))


SWEEP_BYTES = 256 << 20  # of an op's inputs together
SWEEP_COLUMNS = 8192
# The sweep takes every op of the family that computes. These need more than their tensors,
SWEEP_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "affine": (3, 2),
    "astype": (torch.float32,),
    "bitcast_convert_type": (torch.uint8,),
    "clamp": (-1, 1),
    "integer_pow": (5,),
    "mvlgamma": (3,),
    "pack_bits": (4,),
    "polygamma": (2,),
    "reduce_precision": (8, 7),
    "threshold": (0.5, 0),
    "unpack_bits": (4,),
}
# these another dtype than the first that they serve of bf16, f32, int32, complex64 and uint8,
SWEEP_DTYPES = {
    **dict.fromkeys(("real", "angle", "conj", "conj_physical", "isreal", "sgn"), torch.complex64),
    **dict.fromkeys(("betainc", "complex", "igamma", "igammac", "reduce_precision"), torch.float32),
    **{name: torch.float32 for name in catalog.names() if name.startswith("special_")},
    "pack_bits": torch.uint8,
}
# and these have no peer of the same name, or one that only makes a view.
SWEEP_PEERS: dict[str, Function] = {
    "affine": lambda x, a, b: a * x + b,
    "astype": torch.Tensor.to,
    "betainc": _betainc_in_jax,
    "bitcast_convert_type": lambda x, dtype: x.unsqueeze(-1).view(dtype).clone(),
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "clamped_silu_mul": _clamped_gate,
    "clz": lambda x: torch.where(x < 0, 0, 32 - x.float().frexp().exponent),
    "conj": torch.conj_physical,
    "cube": lambda x: x**3,
    "fma": lambda a, b, c: torch.addcmul(c, a, b),
    "geglu": _gated(F.gelu),
    "gelu_mul": lambda a, b: F.gelu(a) * b,
    "imag": lambda x: x.imag.contiguous(),
    "integer_pow": torch.pow,
    "pack_bits": lambda x, _: x[:, ::2] & 15 | x[:, 1::2] << 4,
    "population_count": _population_count,
    "real": lambda x: x.real.contiguous(),
    "reduce_precision": lambda x, *_: x.bfloat16().float(),
    "reglu": _gated(F.relu),
    "relu_mul": lambda a, b: F.relu(a) * b,
    "shift_right_logical": torch.bitwise_right_shift,  # the same, since none is negative
    "sigmoid_mul": lambda a, b: a.sigmoid() * b,
    "silu_mul": lambda a, b: F.silu(a) * b,
    "swiglu": _gated(F.silu),
    "unpack_bits": lambda x, _: torch.stack([x & 15, x >> 4], -1).flatten(1),
}


def _sweep_dtype(name: str) -> torch.dtype:
    usual = (dtypes.bfloat16, dtypes.float32, dtypes.int32, dtypes.complex64, dtypes.uint8)
    served = next(dtype for dtype in usual if dtype in catalog.find(name).dtypes)
    return SWEEP_DTYPES.get(name, getattr(torch, served.name))


def _sweep_case(name: str, backward: bool = False) -> Case:
    op, dtype = catalog.find(name), _sweep_dtype(name)
    names = [p.name for p in op.of_type("Tensor", "Operand") if p.default is None]
    sizes = [
        {"condition": 1}.get(n, dtype.itemsize) for n in names[: 1 if name == "prelu" else None]
    ]
    shape = (-(-SWEEP_BYTES // (sum(sizes) * SWEEP_COLUMNS)), SWEEP_COLUMNS)

    def operand(parameter: str) -> torch.Tensor:
        if parameter == "condition":
            return randn(*shape) > 0
        if (name, parameter) == ("prelu", "weight"):
            return randn(SWEEP_COLUMNS)
        if domain := op.entry.domain.get(parameter):
            return torch.empty(shape, dtype=dtype, device="cuda").uniform_(*domain)
        if dtype.is_floating_point or dtype.is_complex:
            return randn(*shape, dtype=dtype) + 1e-6  # a zero divisor would spoil the comparison
        return torch.randint(24, shape, dtype=dtype, device="cuda")

    def called(function: Function) -> Function:
        extra = SWEEP_ARGUMENTS.get(name, ())
        if op.names[0] not in names:
            return partial(function, *extra)
        return lambda *tensors: function(*tensors, *extra)

    module = torch.special if name.startswith("special_") else F if hasattr(F, name) else torch
    peer = SWEEP_PEERS.get(name) or getattr(module, name.removeprefix("special_"))
    return Case(
        tuple(map(operand, names)),
        called(getattr(bt, name)),
        {"jax eager" if peer is _betainc_in_jax else "torch eager": called(peer)},
        compiles=False,
        backward=backward,
    )


for _name in catalog.names():
    if (
        catalog.family_of(_name) == "elementwise"
        and _name != "positive"
        and not catalog.find(_name).entry.serves
    ):
        _label = f"{_name} {dtypes.as_dtype(_sweep_dtype(_name)).ctype}"
        workload(_label, "elementwise")(partial(_sweep_case, _name))
        if _name in ("gelu", "silu", "swiglu", "glu", "prelu"):
            workload(f"{_label}, with backward", "elementwise")(partial(_sweep_case, _name, True))
