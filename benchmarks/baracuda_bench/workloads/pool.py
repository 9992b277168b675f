"""Workloads of the pool family."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, Function, randn, workload

_SHAPES = {"1d": (256, 64, 12544), "2d": (256, 64, 112, 112), "3d": (32, 64, 32, 56, 56)}


def _case(name: str, arguments: tuple[Any, ...], variant: str, compiles: bool = False) -> Case:
    x = randn(*_SHAPES[name[-2:]])
    if "channels-last" in variant:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    more = {}
    if name.startswith("fractional"):
        # PyTorch takes samples in the input's dtype.
        more["_random_samples"] = torch.rand(*x.shape[:2], x.ndim - 2, device="cuda").to(x.dtype)
    ours, theirs = getattr(bt, name), getattr(F, name)
    return Case(
        (x,),
        lambda x: ours(x, *arguments, **more),
        {"torch eager": lambda x: theirs(x, *arguments, **more)},
        compiles=compiles,
        backward="backward" in variant,
    )


@workload("max_pool2d bf16 256x64x112x112 k3 s2", "pool", 1.0)
def stem() -> Case:
    return _case("max_pool2d", (3, 2, 1), "", compiles=True)


_EVERY_WAY = ("", "channels-last", "backward", "channels-last backward")
_SWEEPS: list[tuple[str, tuple[Any, ...], tuple[str, ...]]] = [
    ("max_pool1d", (3, 2, 1), ("",)),
    ("max_pool2d", (3, 2, 1), _EVERY_WAY[1:]),
    ("max_pool2d", (3, 2), ("",)),
    ("max_pool3d", (2,), ("",)),
    ("avg_pool1d", (3, 2, 1), ("",)),
    ("avg_pool2d", (3, 2, 1), _EVERY_WAY[:3]),
    ("avg_pool2d", (3, 2), _EVERY_WAY[3:]),  # with padding, PyTorch 2.11's gradient is wrong here
    ("avg_pool3d", (2,), ("",)),
    ("adaptive_avg_pool1d", (1000,), ("",)),
    ("adaptive_avg_pool2d", (1,), _EVERY_WAY),
    ("adaptive_avg_pool2d", (30,), _EVERY_WAY[:2]),
    ("adaptive_avg_pool3d", (10,), ("",)),
    ("adaptive_max_pool1d", (1000,), ("",)),
    ("adaptive_max_pool2d", (1,), _EVERY_WAY[::2]),
    ("adaptive_max_pool2d", (30,), ("",)),
    ("adaptive_max_pool3d", (10,), ("",)),
    ("lp_pool1d", (2, 4), ("",)),
    ("lp_pool2d", (2, 2), ("",)),
    ("fractional_max_pool2d", (2, 80), ("",)),
    ("fractional_max_pool3d", (2, (20, 40, 40)), ("",)),
]
for _name, _arguments, _variants in _SWEEPS:
    for _variant in _variants:
        _title = f"{_name} bf16 {' '.join(map(str, _arguments))} {_variant}".strip()
        workload(_title, "pool")(partial(_case, _name, _arguments, _variant))


@workload("max_unpool2d bf16 2", "pool")
def unpool() -> Case:
    inputs = F.max_pool2d(randn(*_SHAPES["2d"]), 2, return_indices=True)
    peers = {"torch eager": partial(F.max_unpool2d, kernel_size=(2, 2))}
    return Case(inputs, partial(bt.max_unpool2d, kernel_size=2), peers, compiles=False)


def _reduce_window(computation: str, start: float, peer: Function) -> Case:
    def ours(x: torch.Tensor) -> object:
        return bt.reduce_window(x, start, computation, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    peers = {"torch eager": lambda x: peer(x.movedim(3, 1), 3, 2, ceil_mode=True).movedim(1, 3)}
    return Case((randn(256, 112, 112, 64),), ours, peers, compiles=False)


for _name, _start, _peer in (
    ("max", -torch.inf, F.max_pool2d),
    ("add", 0.0, partial(F.avg_pool2d, divisor_override=1)),
):
    workload(f"reduce_window bf16 {_name} 3 2 NHWC", "pool")(
        partial(_reduce_window, _name, _start, _peer)
    )
