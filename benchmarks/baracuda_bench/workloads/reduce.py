"""Workloads of the reduce family."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, sweep_axes, workload


@workload("sum f32 2^28", "reduce", 0.97)
def full_sum() -> Case:
    return Case((randn(2**28, dtype=torch.float32),), bt.sum, {"torch eager": torch.sum})


@workload("sum bf16 32768x8192 dim 0", "reduce", 0.97)
def column_sum() -> Case:
    return Case((randn(32768, 8192),), lambda x: bt.sum(x, 0), {"torch eager": lambda x: x.sum(0)})


@workload("argmax bf16 2048x131072", "reduce", 1.1)
def argmax() -> Case:
    peers = {"torch eager": lambda x: x.argmax(-1)}
    return Case(
        (randn(2048, 131072),), lambda x: bt.argmax(x, -1), peers, jax=lambda x: x.argmax(-1)
    )


@workload("var bf16 32768x8192 dim 1", "reduce", 0.97)
def row_variance() -> Case:
    return Case((randn(32768, 8192),), lambda x: bt.var(x, 1), {"torch eager": lambda x: x.var(1)})


sweep_axes(
    "reduce",
    (
        *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "var", "std"),
        *("logsumexp", "any", "all", "count_nonzero", "linalg.vector_norm"),
        *("aminmax", "var_mean", "std_mean", "nansum", "nanmean"),
    ),
    {(16384, 8192): (0, 1)},
    torch.bfloat16,
)
sweep_axes(
    "reduce",
    ("sum", "var"),
    {(2**25, 4): (0, 1), (2**21, 49): (1,), (3, 2**25 + 1): (0, 1), (512, 257, 1023): (1,)},
    torch.float32,
)


def _filled(x: torch.Tensor, fill: float) -> torch.Tensor:
    return x.masked_fill(x.isnan(), fill)


def _nanvar(x: torch.Tensor, dim: int) -> torch.Tensor:
    return (x - x.nanmean(dim, True)).square().nanmean(dim)


# The op's name -> its tensors' number, its other arguments, and PyTorch's way to its result.
_SWEEPS: dict[str, tuple[int, tuple[Any, ...], Callable[..., Any]]] = {
    "equal": (2, (), lambda a, b: a.new_tensor(torch.equal(a, b), dtype=torch.bool)),
    "allclose": (2, (), lambda a, b: a.new_tensor(torch.allclose(a, b), dtype=torch.bool)),
    "dist": (2, (), torch.dist),
    "pairwise_distance": (2, (), torch.nn.functional.pairwise_distance),
    "renorm": (1, (2, 0, 1.0), torch.renorm),
    "nanmax": (1, (1,), lambda x, dim: _filled(x, -torch.inf).amax(dim)),
    "nanmin": (1, (0,), lambda x, dim: _filled(x, torch.inf).amin(dim)),
    "nanargmax": (1, (1,), lambda x, dim: _filled(x, -torch.inf).argmax(dim)),
    "nanargmin": (1, (0,), lambda x, dim: _filled(x, torch.inf).argmin(dim)),
    "nanvar": (1, (1,), _nanvar),
    "nanstd": (1, (0,), lambda x, dim: _nanvar(x, dim).sqrt()),
}


def _sweep(name: str) -> Case:
    count, rest, peer = _SWEEPS[name]
    inputs = *(randn(8192, 8192, dtype=torch.float32) for _ in range(count)), *rest
    return Case(inputs, getattr(bt, name), {"torch eager": peer}, compiles=False)


for _name in _SWEEPS:
    workload(f"{_name} float32 8192x8192", "reduce")(partial(_sweep, _name))
