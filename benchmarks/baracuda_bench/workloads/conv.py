"""Workloads of the conv family."""

from functools import partial
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload

Shapes = list[tuple[int, ...]]


def _case(
    name: str, shapes: Shapes, nhwc: bool = False, backward: bool = False, **options: Any
) -> Case:
    inputs = [randn(*shape) for shape in shapes]
    if nhwc:
        inputs = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    ours, theirs = (partial(getattr(module, name), **options) for module in (bt, F))
    return Case(tuple(inputs), ours, {"torch eager": theirs}, compiles=False, backward=backward)


_LAYER: Shapes = [(128, 256, 56, 56), (256, 256, 3, 3)]
workload("conv2d bf16 128x256x56x56 k3 NHWC", "conv", 0.95)(
    partial(_case, "conv2d", _LAYER, nhwc=True, padding=1)
)


def _depthwise(
    channels: int, side: int, taps: int, batch: int = 128, backward: bool = True
) -> Case:
    shapes: Shapes = [(batch, channels, side, side), (channels, 1, taps, taps), (channels,)]
    return _case("conv2d", shapes, True, backward, groups=channels, padding=taps // 2)


for _channels, _side in (96, 56), (192, 28), (384, 14), (768, 7):  # ConvNeXt-T's stages
    _title = f"depthwise bf16 128x{_channels}x{_side}x{_side} k7 NHWC fwd+bwd"
    workload(_title, "conv", 1.0)(partial(_depthwise, _channels, _side, 7))
for _taps, _batch, _backward in product((3, 5, 7), (2, 128), (False, True)):
    _title = f"depthwise bf16 {_batch}x240x28x28 k{_taps} NHWC{' fwd+bwd' * _backward}"
    workload(_title, "conv")(partial(_depthwise, 240, 28, _taps, _batch, _backward))

_DEPTHWISE: Shapes = [(128, 256, 56, 56), (256, 1, 3, 3)]
_SWEEPS: list[tuple[str, Shapes, dict[str, Any]]] = [
    ("conv1d", [(32, 512, 4096), (512, 512, 3), (512,)], {"padding": 1}),
    ("conv2d", [*_LAYER, (256,)], {"padding": 1}),
    ("conv2d", _LAYER, {"padding": 1, "nhwc": True, "backward": True}),
    ("conv2d", _DEPTHWISE, {"groups": 256, "padding": 1}),
    ("conv2d", _DEPTHWISE, {"groups": 256, "padding": 1, "backward": True}),
    ("conv2d", _DEPTHWISE, {"groups": 256, "padding": 1, "nhwc": True}),
    ("conv3d", [(8, 64, 32, 56, 56), (64, 64, 3, 3, 3)], {"padding": 1}),
    ("conv_transpose2d", [(64, 256, 32, 32), (256, 128, 4, 4)], {"stride": 2, "nhwc": True}),
    ("unfold", [(16, 64, 128, 128)], {"kernel_size": 3, "padding": 1}),
    ("fold", [(16, 576, 16384)], {"output_size": 128, "kernel_size": 3, "padding": 1}),
]
for _name, _shapes, _options in _SWEEPS:
    _words = (key if value is True else f"{key[0]}{value}" for key, value in _options.items())
    _title = f"{_name} bf16 {'x'.join(map(str, _shapes[0]))} {' '.join(_words)}"
    workload(_title, "conv")(partial(_case, _name, _shapes, **_options))


@workload("unfold1d bf16 32x256x4096 k4", "conv")
def unfold1d() -> Case:
    peers = {"torch eager": lambda x: F.unfold(x[:, :, None], (1, 4))}
    return Case((randn(32, 256, 4099),), lambda x: bt.unfold1d(x, 4), peers, compiles=False)


@workload("fold1d bf16 32x256x4096 k4", "conv")
def fold1d() -> Case:
    peers = {"torch eager": lambda x: F.fold(x, (1, 4099), (1, 4))[:, :, 0]}
    return Case((randn(32, 1024, 4096),), lambda x: bt.fold1d(x, 4099, 4), peers, compiles=False)


@workload("conv_general_dilated bf16 128x56x56x256 k3 NHWC", "conv")
def general() -> Case:
    def ours(x: torch.Tensor, w: torch.Tensor) -> object:
        return bt.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))

    def theirs(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return F.conv2d(x.movedim(3, 1), w.permute(3, 2, 0, 1), padding=1).movedim(1, 3)

    inputs = randn(128, 56, 56, 256), randn(3, 3, 256, 256)
    return Case(inputs, ours, {"torch eager": theirs}, compiles=False)


@workload("convolve1d bf16 2^24 by 129", "conv")
def convolve1d() -> Case:
    peers = {"torch eager": lambda a, v: F.conv1d(a[None], v.flip(0)[None, None], padding=128)[0]}
    return Case((randn(2**24), randn(129)), bt.convolve1d, peers, compiles=False)
