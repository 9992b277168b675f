"""Where an op's windows lie."""

from collections.abc import Mapping, Sequence
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.catalog.signature import is_symbolic
from baracuda_core.families import checks
from baracuda_core.ir.functions import Array

MAX_PACK = 8
SAMPLE_LIMIT = 16


class Axis(NamedTuple):
    """The twin of the structs of windows.cuh."""

    kind: str  # "sliding", "adaptive" or "fractional"
    inputs: int
    outputs: int
    kernel: int = 0
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    @property
    def pitch(self) -> float:
        return (self.inputs - self.kernel) / (self.outputs - 1) if self.outputs > 1 else self.inputs

    @property
    def longest(self) -> int:
        """The most taps of any window."""
        n, m = self.inputs, self.outputs
        return (n + m - gcd(n, m) - 1) // m + 1 if self.kind == "adaptive" else self.kernel

    def taps(self, samples: Array | None = None) -> tuple[Array, Array]:
        """[..., output, tap]: each tap's position, and whether it belongs to the window."""
        o = np.arange(self.outputs)[:, None]
        first, count = o * self.stride - self.padding, np.full_like(o, self.kernel)
        if self.kind == "adaptive":
            first = o * self.inputs // self.outputs
            count = ((o + 1) * self.inputs - 1) // self.outputs + 1 - first
        elif samples is not None:
            u = np.fmax(samples, -SAMPLE_LIMIT).clip(max=SAMPLE_LIMIT)[..., None, None]
            last = self.inputs - self.kernel
            first = np.trunc((o.astype(u.dtype) + u) * self.pitch) - np.trunc(u * self.pitch)
            first = np.where(o == self.outputs - 1, last, first.astype(np.int64).clip(max=last))
        tap = np.arange(count.max())
        return first + tap * self.dilation, tap < count


def taken_dtype(axes: Sequence[Axis]) -> DType:
    """The narrowest type in which the low bits of a flat position tell a window's inputs apart."""
    span, pitch = 1, 1
    for axis in reversed(axes):
        reach = (axis.kernel - 1) * axis.dilation if axis.kind == "sliding" else axis.inputs - 1
        span, pitch = span + reach * pitch, pitch * axis.inputs
    narrow = dtypes.uint8, dtypes.int16, dtypes.int32
    return next((t for t in narrow if span + MAX_PACK <= 256**t.itemsize), dtypes.int64)


def sliding_count(size: int, span: int, stride: int, padding: int, ceil_mode: bool) -> int:
    count = (size + 2 * padding - span + (stride - 1) * ceil_mode) // stride + 1
    if ceil_mode and (count - 1) * stride >= size + padding:
        count -= 1  # no window starts in the padding at the end
    return count


def _sliding(sizes: Shape, arguments: Mapping[str, Any]) -> list[Axis]:
    rank, axes = len(sizes), []
    kernels, strides, dilations = checks.per_axis(
        rank,
        1,
        kernel_size=arguments["kernel_size"],
        stride=arguments["stride"] or arguments["kernel_size"],
        dilation=arguments.get("dilation", 1),
    )
    (paddings,) = checks.per_axis(rank, 0, padding=arguments.get("padding", 0))
    for size, kernel, stride, padding, dilation in zip(
        sizes, kernels, strides, paddings, dilations
    ):
        require(2 * padding <= kernel, "'padding' can be at most half of 'kernel_size'")
        span = (kernel - 1) * dilation + 1
        outputs = sliding_count(size, span, stride, padding, arguments["ceil_mode"])
        if outputs < 1:
            raise ArgumentValueError(f"'kernel_size' is {kernels}; no window fits in {sizes}")
        axes.append(Axis("sliding", size, outputs, kernel, stride, padding, dilation))
    return axes


def _adaptive(sizes: Shape, arguments: Mapping[str, Any]) -> list[Axis]:
    given = arguments["output_size"]
    listed = given if isinstance(given, tuple) else (given,)
    if not all(n is None or isinstance(n, int | np.integer) or is_symbolic(n) for n in listed):
        raise ArgumentTypeError(f"'output_size' must be an int, or ints and Nones, not {given!r}")
    (wanted,) = checks.per_axis(len(sizes), 0, output_size=given)
    return [Axis("adaptive", size, size if n is None else n) for size, n in zip(sizes, wanted)]


def _fractional(sizes: Shape, arguments: Mapping[str, Any]) -> list[Axis]:
    rank, wanted, ratio = len(sizes), arguments["output_size"], arguments["output_ratio"]
    require(wanted or ratio, "give 'output_size' or 'output_ratio'")
    if not wanted:
        (ratios,) = checks.per_axis(rank, 0, output_ratio=ratio)
        checks.within(0, 1, output_ratio=max(ratios))
        wanted = tuple(int(size * share) for size, share in zip(sizes, ratios))
    (kernels,) = checks.per_axis(rank, 1, kernel_size=arguments["kernel_size"])
    (outputs,) = checks.per_axis(rank, 0, output_size=wanted)
    axes = [Axis("fractional", *numbers) for numbers in zip(sizes, outputs, kernels)]
    if any(axis.outputs + axis.kernel - 1 > axis.inputs for axis in axes):
        raise ArgumentValueError(f"'kernel_size' is {kernels}; {outputs} do not fit in {sizes}")
    return axes


def axes_of(rank: int, windows: str, arguments: Mapping[str, Any]) -> list[Axis]:
    """Slowest first, as in a shape."""
    shape = arguments["input"].shape
    if len(shape) - rank not in (1, 2) or prod(shape[-rank:]) == 0:
        rule = f"be ([N,] C, {', '.join('DHW'[-rank:])}), with no empty axis after C"
        raise checks.bad_shape("input", arguments["input"], rule)
    read = {"sliding": _sliding, "adaptive": _adaptive, "fractional": _fractional}
    return read[windows](shape[-rank:], arguments)


def simplified(axis: Axis) -> Axis:
    """Adaptive windows that tile the input evenly are sliding ones."""
    if axis.kind != "adaptive" or not axis.outputs or axis.inputs % axis.outputs:
        return axis
    side = axis.inputs // axis.outputs
    return Axis("sliding", axis.inputs, axis.outputs, side, side)
