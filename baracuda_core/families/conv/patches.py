"""unfold and fold, in one and two dimensions."""

from math import prod
from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.conv import columns
from baracuda_core.families.conv.windows import Windows, per_axis

Arguments = dict[str, Any]


def _windows(rank: int, arguments: Arguments) -> Windows:
    positive = {name: arguments[name] for name in ("kernel_size", "stride", "dilation")}
    kernel, stride, dilation = per_axis(rank, 1, **positive)
    return Windows(kernel, stride, per_axis(rank, 0, padding=arguments["padding"])[0], dilation)


def _require_axes(input: Spec, rank: int, names: str) -> None:
    if input.ndim not in (rank + 1, rank + 2) or any(n == 0 for n in input.shape[-rank - 1 :]):
        raise checks.bad_shape("input", input, f"be ([N,] {names}), and only N may be 0")


def infer_unfold(arguments: Arguments, input: Spec, *, rank: int) -> Spec:
    windows = _windows(rank, arguments)
    _require_axes(input, rank, "C, L" if rank == 1 else "C, H, W")
    *batch, channels = input.shape[:-rank]
    counts = windows.counts(input.shape[-rank:], "input")
    return Spec((*batch, channels * prod(windows.kernel), prod(counts)), input.dtype)


def infer_fold(arguments: Arguments, input: Spec, output_size: Shape, *, rank: int) -> Spec:
    windows, (size,) = _windows(rank, arguments), per_axis(rank, 0, output_size=output_size)
    _require_axes(input, 1, "C * taps, windows")
    *batch, height, width = input.shape
    taps, count = prod(windows.kernel), prod(windows.counts(size, "output_size"))
    if height % taps != 0 or width != count:
        sizes = "for this 'kernel_size' and 'output_size'"
        raise checks.bad_shape(
            "input", input, f"be (C * {taps}, {count}) in its last axes, {sizes}"
        )
    return Spec((*batch, height // taps, *size), input.dtype)


def _as_planes(image: Ref, flat: Ref, windows: Windows) -> tuple[Ref, Ref, Windows]:
    """With a batch axis and a height, and the dense columns' axes apart."""
    if image.ndim == len(windows.kernel) + 1:
        image = image.unsqueeze(0)
    if image.ndim == 3:
        image, windows = image.unsqueeze(2), windows.with_height()
    counts = windows.counts(image.shape[2:], "input")
    return image, flat.view((*image.shape[:2], prod(windows.kernel), *counts)), windows


def plan_unfold(p: Builder, arguments: Arguments, input: Ref, output: Ref, *, rank: int) -> None:
    image, apart, windows = _as_planes(input, output, _windows(rank, arguments))
    columns.unfold(p, apart, image, windows)


def plan_fold(p: Builder, arguments: Arguments, input: Ref, output: Ref, *, rank: int) -> None:
    dense = input if input.is_contiguous else p.dense(input)
    columns.fold(p, *_as_planes(output, dense, _windows(rank, arguments)))


def gradient(
    ops: Ops,
    grad: Value,
    input_spec: Spec,
    kernel_size: Shape,
    dilation: Shape,
    padding: Shape,
    stride: Shape,
    *,
    rank: int,
    adjoint: Literal["fold", "unfold", "fold1d", "unfold1d"],
) -> Any:
    """Each is the other's adjoint."""
    size = [input_spec.shape[-rank:]] if adjoint.startswith("fold") else []
    return getattr(ops, adjoint)(grad, *size, kernel_size, dilation, padding, stride)
