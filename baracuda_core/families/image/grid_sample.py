"""grid_sample and its backward pass."""

from collections.abc import Collection
from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.image.point_taps import PADDINGS, TAPS, corners
from baracuda_core.families.indexing.combining import widened_sums
from baracuda_core.ir.functions import Array

_SOURCE = "image/grid_sample.cu"
_THREADS = 256


def infer(input: Spec, grid: Spec, mode: str, padding_mode: str) -> Spec:
    checks.one_of(TAPS, mode=mode)
    checks.one_of(PADDINGS, padding_mode=padding_mode)
    checks.axes("N, C, H, W", "N, C, D, H, W", input=input)
    require(mode != "bicubic" or input.ndim == 4, "'mode' bicubic needs 2 spatial axes")
    require(prod(input.shape[2:]) != 0, "'input' has an empty spatial axis")
    checks.dtype(input.dtype, grid=grid)
    rank = input.ndim - 2
    checks.shape((input.shape[0], *"DHW"[-rank:], rank), grid=grid)
    return Spec((*input.shape[:2], *grid.shape[1:-1]), input.dtype)


def on_host(input: Array, grid: Array, mode: str, padding_mode: str, align_corners: Any) -> Array:
    pixels, total = np.moveaxis(input, 1, -1), np.zeros((), input.dtype)
    with np.errstate(all="ignore"):
        for corner in corners(grid, input.shape[2:], mode, padding_mode, bool(align_corners)):
            values = np.moveaxis(pixels[corner.pixel], -1, 0)
            total = total + corner.weight * np.where(corner.inside, values, 0)
    return np.moveaxis(total, 0, 1)


def _sampler(p: Builder, arguments: dict[str, Any]) -> tuple[str, str, Packed]:
    """The index type, the kernels' template arguments, and the Sampler."""
    input, grid = arguments["input"], arguments["grid"]
    reaches = (
        layout.index_type(input.shape, [input.strides]),
        layout.index_type([*grid.shape, input.shape[1] or 1]),
    )
    index, ctype = "i64" if "i64" in reaches else "i32", input.dtype.ctype
    numbers = *input.shape[:1:-1], *input.strides[:1:-1], *input.strides[:2], input.shape[1]
    options = i32(PADDINGS.index(arguments["padding_mode"]), bool(arguments["align_corners"]))
    sampler = f"Sampler<{ctype}, {TAPS[arguments['mode']]}, {input.ndim - 2}, {index}>"
    argument = struct(input, p.dense(grid), layout.index_array(index, numbers), options)
    return index, f"{ctype}, {sampler}, {index}", argument


def plan(p: Builder, arguments: dict[str, Any], output: Ref) -> None:
    index, types, sampler = _sampler(p, arguments)
    (images, channels), points = output.shape[:2], prod(output.shape[2:])
    # A thread takes as many channels as leaves enough threads to fill the GPU a few times.
    group = min(ceil_div(output.size, p.gpu.processors * 8192), channels, 64)
    work = [points, ceil_div(channels, group), images]
    kernel, blocks = Kernel(_SOURCE, f"grid_sample<{types}>"), ceil_div(prod(work), _THREADS)
    p.launch(
        kernel, blocks, _THREADS, sampler, layout.shape_argument(index, work), i32(group), output
    )


def gradient(
    ops: Ops, needs: Collection[str], arguments: dict[str, Any], grad: Value
) -> dict[str, Value]:
    found = ops.grid_sample_backward(grad, **arguments, needs=sorted(needs))
    return dict(
        zip([n for n in ("input", "grid") if n in needs], found if len(needs) > 1 else [found])
    )


def infer_backward(input: Spec, grid: Spec, needs: Collection[str]) -> list[Spec | None]:
    pairs = ("input", input), ("grid", grid)
    return [Spec(x.shape, x.dtype) if name in needs else None for name, x in pairs]


def backward_on_host(
    grad: Array, input: Array, grid: Array, mode: str, padding_mode: str, align_corners: Any
) -> tuple[Array, Array]:
    for_input, for_grid = np.zeros(input.shape, input.dtype), np.zeros(grid.shape, grid.dtype)
    pixels, sums, grad = (np.moveaxis(x, 1, -1) for x in (input, for_input, grad))
    with np.errstate(all="ignore"):
        for corner in corners(grid, input.shape[2:], mode, padding_mode, bool(align_corners)):
            shares = grad * np.asarray(corner.weight)[..., None]
            np.add.at(sums, corner.pixel, np.where(corner.inside[..., None], shares, 0))
            dots = np.where(corner.inside, (grad * pixels[corner.pixel]).sum(-1), 0)
            for_grid += np.stack([dots * slope for slope in corner.slopes], -1)
    return for_input, for_grid


def plan_backward(
    p: Builder,
    arguments: dict[str, Any],
    grad: Ref,
    input: Ref,
    grad_input: Ref | None,
    grad_grid: Ref | None,
) -> None:
    index, types, sampler = _sampler(p, arguments)
    work = [prod(grad.shape[2:]), grad.shape[0]]
    with widened_sums(p, grad_input) as sums:
        p.launch(
            Kernel(_SOURCE, f"grid_sample_backward<{types}>"),
            ceil_div(prod(work), _THREADS),
            _THREADS,
            *(sampler, layout.shape_argument(index, work), prod(input.shape[2:])),
            *(p.dense(grad), sums, grad_grid),
        )
