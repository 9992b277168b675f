"""Workloads of the image family."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randint, randn, workload

f32 = torch.float32
Inputs = Callable[[], tuple[Any, ...]]


@workload("interpolate bilinear bf16 32x128x128x128 x2", "image", 1.8)
def interpolate() -> Case:
    ours, peer = (
        partial(f, scale_factor=2, mode="bilinear") for f in (bt.interpolate, F.interpolate)
    )
    return Case((randn(32, 128, 128, 128),), ours, {"torch eager": peer})


def _images(dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return randn(16, 64, 256, 256, dtype=dtype)


def _turned() -> torch.Tensor:
    theta = torch.tensor([[0.9, 0.1, 0], [-0.1, 0.9, 0]], device="cuda").expand(16, 2, 3)
    return F.affine_grid(theta, [16, 64, 256, 256], False)


def _regions() -> tuple[Any, ...]:
    low = 150 * torch.rand(4096, 2, device="cuda")
    corners = torch.cat([low, low + 40 * torch.rand_like(low)], 1)
    return randn(8, 256, 200, 200, dtype=f32), torch.cat([randint(8, 4096, 1), corners], 1), 7


_SWEEPS: dict[str, Inputs] = {
    "interpolate nearest bf16 x2": lambda: (_images(), 512),
    "interpolate bilinear bf16 x2, channels last": lambda: (
        _images().to(memory_format=torch.channels_last),
        512,
        None,
        "bilinear",
    ),
    "interpolate bilinear f32 x2, with backward": lambda: (_images(f32)[:8], 512, None, "bilinear"),
    "interpolate bilinear f32 /2": lambda: (_images(f32), 128, None, "bilinear"),
    "interpolate bicubic bf16 x2": lambda: (_images(), 512, None, "bicubic"),
    "interpolate bicubic f32 /3, antialias": lambda: (
        _images(f32),
        85,
        None,
        "bicubic",
        False,
        None,
        True,
    ),
    "interpolate area f32 /4": lambda: (_images(f32), 64, None, "area"),
    "interpolate trilinear bf16 x2": lambda: (randn(2, 32, 64, 64, 64), 128, None, "trilinear"),
    "interpolate linear bf16 x2": lambda: (randn(64, 256, 4096), 8192, None, "linear"),
    "grid_sample bilinear f32": lambda: (_images(f32), _turned(), "bilinear", "zeros", False),
    "grid_sample bicubic f32, with backward": lambda: (
        _images(f32),
        _turned(),
        "bicubic",
        "zeros",
        False,
    ),
    "affine_grid f32 32x1024x1024": lambda: (
        randn(32, 2, 3, dtype=f32),
        [32, 1, 1024, 1024],
        False,
    ),
    "channel_shuffle bf16 4 groups": lambda: (_images(), 4),
    "pixel_shuffle bf16 x2": lambda: (_images(), 2),
    "pixel_unshuffle bf16 /2": lambda: (_images(), 2),
    "roi_align f32 4096 boxes x 256x7x7": _regions,
    "roi_pool f32 4096 boxes x 256x7x7": _regions,
}


def _by_torchvision(op: str, *inputs: Any) -> Any:
    return getattr(import_module("torchvision.ops"), op)(*inputs)


def _sweep(name: str, inputs: Inputs) -> Case:
    op = name.split()[0]
    peer = partial(_by_torchvision, op) if op.startswith("roi") else getattr(F, op)
    backward = name.endswith("with backward")
    return Case(inputs(), getattr(bt, op), {"torch eager": peer}, compiles=False, backward=backward)


for _name, _inputs in _SWEEPS.items():
    workload(_name, "image")(partial(_sweep, _name, _inputs))
