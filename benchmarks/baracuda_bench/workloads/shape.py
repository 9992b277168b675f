"""Workloads of the shape family."""

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

import baracuda_torch as bt
from baracuda_bench.workload import Case, randn, workload


@workload("contiguous bf16 128x256x56x56 to NHWC", "shape", 0.95)
def to_channels_last() -> Case:
    x = randn(128, 256, 56, 56).permute(0, 2, 3, 1)
    return Case((x,), bt.contiguous, {"torch eager": lambda x: x.contiguous()})


def _short_rows(widths: Sequence[int]) -> Case:
    inputs = tuple(randn(2**26 // sum(widths), width) for width in widths)
    return Case(inputs, lambda *xs: bt.cat(xs, 1), {"torch eager": lambda *xs: torch.cat(xs, 1)})


for _widths in (3, 3, 2), (3, 30, 30), (4, 12, 20), (32, 32):
    workload(f"cat bf16, short rows of {'+'.join(map(str, _widths))}", "shape", 1.0)(
        partial(_short_rows, _widths)
    )


def _sweep(name: str, shapes: Sequence[tuple[int, ...]], use: Callable[..., Any]) -> None:
    """`use(ops, *tensors)` serves both sides."""

    @workload(name, "shape")
    def build() -> Case:
        inputs = tuple(randn(*shape) for shape in shapes)
        return Case(inputs, partial(use, bt), {"torch eager": partial(use, _TORCH)}, compiles=False)


_TORCH = SimpleNamespace(**{**vars(torch), "pad": F.pad})
_MATRIX, _IMAGES = [(16384, 8192)], [(32, 64, 256, 256)]
_ON_GPU = {"dtype": torch.float32, "device": "cuda"}
_SWEEPS: dict[str, tuple[Sequence[tuple[int, ...]], Callable[..., Any]]] = {
    "cat bf16 2x8192x8192, inner": ([(8192, 8192)] * 2, lambda ops, *xs: ops.cat(xs, 1)),
    "cat bf16 of 256 matrices": ([(512, 1024)] * 256, lambda ops, *xs: ops.cat(xs)),
    "cat bf16, odd widths": ([(16384, 4095), (16384, 4097)], lambda ops, *xs: ops.cat(xs, 1)),
    "stack bf16 2x8192x8192, inner": ([(8192, 8192)] * 2, lambda ops, *xs: ops.stack(xs, 2)),
    "flip bf16, outer": (_MATRIX, lambda ops, x: ops.flip(x, (0,))),
    "flip bf16, inner": (_MATRIX, lambda ops, x: ops.flip(x, (1,))),
    "roll bf16, inner": (_MATRIX, lambda ops, x: ops.roll(x, 3, 1)),
    "tril bf16": (_MATRIX, lambda ops, x: ops.tril(x)),
    "triu bf16": (_MATRIX, lambda ops, x: ops.triu(x)),
    "tile bf16": ([(4096, 8192)], lambda ops, x: ops.tile(x, (2, 2))),
    "repeat_interleave bf16, outer": (
        [(4096, 8192)],
        lambda ops, x: ops.repeat_interleave(x, 4, 0),
    ),
    "repeat_interleave bf16, inner": (
        [(8192, 8192)],
        lambda ops, x: ops.repeat_interleave(x, 2, 1),
    ),
    "unfold_copy bf16": ([(8192, 8192)], lambda ops, x: ops.unfold_copy(x, 1, 64, 32)),
    "slice_scatter bf16": (
        [*_MATRIX, (16384, 4096)],
        lambda ops, x, src: ops.slice_scatter(x, src, 1, 1024, 5120),
    ),
    "select_scatter bf16": (
        [*_MATRIX, (16384,)],
        lambda ops, x, src: ops.select_scatter(x, src, 1, 5),
    ),
    "diagonal_scatter bf16": ([*_MATRIX, (8192,)], lambda ops, *xs: ops.diagonal_scatter(*xs)),
    "clone bf16": (_MATRIX, lambda ops, x: ops.clone(x)),
    "zeros_like bf16": (_MATRIX, lambda ops, x: ops.zeros_like(x)),
    "rot90 bf16": (_MATRIX, lambda ops, x: ops.rot90(x)),
    "dstack bf16": ([(8192, 8192)] * 2, lambda ops, *xs: ops.dstack(xs)),
    "column_stack bf16": ([(2**24,)] * 4, lambda ops, *xs: ops.column_stack(xs)),
    "block_diag bf16": ([(2048, 2048)] * 6, lambda ops, *xs: ops.block_diag(*xs)),
    "cartesian_prod bf16": ([(8192,)] * 2, lambda ops, *xs: ops.cartesian_prod(*xs)),
    "combinations bf16": ([(8192,)], lambda ops, x: ops.combinations(x)),
    "diag_embed bf16": ([(2048, 256)], lambda ops, x: ops.diag_embed(x)),
    "diag bf16": ([(16384,)], lambda ops, x: ops.diag(x)),
    **{
        f"pad bf16, {mode}": (_IMAGES, partial(lambda m, ops, x: ops.pad(x, (1,) * 4, m), mode))
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "full f32": ([], lambda ops: ops.full((2**27,), 2, **_ON_GPU)),
    "eye f32": ([], lambda ops: ops.eye(8192, **_ON_GPU)),
    "arange int64": ([], lambda ops: ops.arange(2**26, device="cuda")),
    "linspace f32": ([], lambda ops: ops.linspace(0, 1, 2**27, **_ON_GPU)),
    "logspace f32": ([], lambda ops: ops.logspace(0, 1, 2**27, **_ON_GPU)),
    "triu_indices": ([], lambda ops: ops.triu_indices(8192, 8192, device="cuda")),
}
for _name, _row in _SWEEPS.items():
    _sweep(_name, *_row)


@workload("pad bf16, reflect, with backward", "shape")
def pad_with_backward() -> Case:
    ours, theirs = (partial(pad, pad=(1,) * 4, mode="reflect") for pad in (bt.pad, F.pad))
    return Case((randn(*_IMAGES[0]),), ours, {"torch eager": theirs}, compiles=False, backward=True)


@workload("dynamic_update_slice bf16", "shape")
def dynamic_update_slice() -> Case:
    return Case(
        (randn(*_MATRIX[0]), randn(4096, 8192)),
        lambda x, update: bt.dynamic_update_slice(x, update, [100, 0]),
        {"torch eager": lambda x, update: x.slice_scatter(update, 0, 100, 4196)},
        compiles=False,
    )


@workload("dynamic_slice bf16", "shape")
def dynamic_slice() -> Case:
    ours = partial(bt.dynamic_slice, start_indices=[100, 1024], slice_sizes=(8192, 4096))
    peers = {"torch eager": lambda x: x[100:8292, 1024:5120].contiguous()}
    return Case((randn(*_MATRIX[0]),), ours, peers, compiles=False)
