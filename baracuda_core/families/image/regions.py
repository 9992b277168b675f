"""roi_align and roi_pool."""

from functools import partial
from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Argument, i32, i64, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.image import bins
from baracuda_core.families.indexing.combining import widened_sums
from baracuda_core.families.indexing.constants import filled
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.formulas import elementwise

_THREADS = 256
_GROUP = 4  # channels a thread


def infer(input: Spec, boxes: Spec | list[Spec], output_size: Shape) -> Spec:
    checks.axes("N, C, H, W", input=input)
    require(prod(input.shape[2:]) != 0, "'input' has an empty spatial axis")
    (bin_counts,) = checks.per_axis(2, 1, output_size=output_size)
    parts, columns = (boxes, 4) if isinstance(boxes, list) else ([boxes], 5)
    for part in parts:
        checks.kind("float", boxes=part)
        checks.shape(("boxes", columns), boxes=part)
    count = sum(part.shape[0] for part in parts)
    return Spec((count, input.shape[1], *bin_counts), input.dtype)


def _joined(p: Builder, boxes: Ref | list[Ref], dtype: dtypes.DType) -> Ref:
    """Dense rows of (image, x1, y1, x2, y2)."""
    if isinstance(boxes, Ref):
        return p.dense(boxes, dtype)
    joined, first = p.empty((sum(part.shape[0] for part in boxes), 5), dtype), 0
    for image, part in enumerate(boxes):
        rows = joined.narrow(0, first, part.shape[0])
        elementwise(p, "image", rows.select(1, 0), dtype, image=image)
        p.copy(rows.narrow(1, 1, 4), part)
        first += part.shape[0]
    return joined


def _launch(
    p: Builder, name: str, images: Ref, pooled: Ref, boxes: Ref, scale: float, *arguments: Argument
) -> None:
    count, channels, height, width = pooled.shape
    work = [width, height, ceil_div(channels, _GROUP), count]
    index = layout.index_type(work)
    sizes = i64(*images.shape[:2], *images.shape[:1:-1])
    options = number(scale, boxes.dtype), p.raising(p.bad_index("boxes"))
    regions = struct(layout.shape_argument(index, work), boxes, sizes, *options)
    kernel = Kernel("image/regions.cu", f"{name}<{pooled.dtype.ctype}, {index}>")
    p.launch(kernel, ceil_div(prod(work), _THREADS), _THREADS, regions, *arguments)


def _align(p: Builder, arguments: dict[str, Any], images: Ref, pooled: Ref, backward: bool) -> None:
    scale, ratio, aligned = (arguments[n] for n in ("spatial_scale", "sampling_ratio", "aligned"))
    boxes = _joined(p, arguments["boxes"], (pooled if backward else images).dtype.wide)
    if p.on_host:
        run = partial(bins.align, fault=p.bad_index("boxes"), backward=backward)
        p.host(run, images.to(boxes.dtype), pooled.to(boxes.dtype), boxes, scale, ratio, aligned)
    else:
        name = "roi_align_backward" if backward else "roi_align"
        tensors = (p.dense(ref) for ref in ((pooled, images) if backward else (images, pooled)))
        _launch(p, name, images, pooled, boxes, scale, i32(ratio), aligned, *tensors)


def plan_align(p: Builder, arguments: dict[str, Any], input: Ref, output: Ref) -> None:
    if not p.on_host:
        _align(p, arguments, input, output, backward=False)
        return
    with widened_sums(p, output) as sums:
        _align(p, arguments, input, sums, backward=False)


def align_gradient(
    ops: Ops,
    grad: Value,
    input_spec: Spec,
    boxes: Any,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    options = spatial_scale, sampling_ratio, aligned
    return ops.roi_align_backward(grad, boxes, input_spec.shape, *options)


def infer_align_backward(grad: Spec, shape: Shape) -> Spec:
    return Spec(shape, grad.dtype)


def plan_align_backward(p: Builder, arguments: dict[str, Any], grad: Ref, output: Ref) -> None:
    with widened_sums(p, output) as sums:
        _align(p, arguments, sums, grad, backward=True)


def infer_pool(input: Spec, boxes: Spec | list[Spec], output_size: Shape) -> tuple[Spec, Spec]:
    output = infer(input, boxes, output_size)
    return output, Spec(output.shape, dtypes.int64)


def plan_pool(
    p: Builder, input: Ref, boxes: Any, spatial_scale: float, output: Ref, winners: Ref | None
) -> None:
    boxes, fault = _joined(p, boxes, input.dtype.wide), p.bad_index("boxes")
    shape, dtype = output.shape, output.dtype

    def on_host(input: Array, boxes: Array, output: Array, winners: Array | None) -> None:
        peaks, places = bins.pool(cast(input, dtype.wide), boxes, spatial_scale, fault, shape)
        output[...] = cast(peaks, dtype)
        if winners is not None:
            winners[...] = places

    if p.on_host:
        p.host(on_host, input, boxes, output, winners)
    else:
        _launch(p, "roi_pool", input, output, boxes, spatial_scale, p.dense(input), output, winners)


def pool_gradient(ops: Ops, grad: Value, input_spec: Spec, winners: Value) -> Any:
    zeros = filled(ops, grad, 0, shape=(input_spec.size,))
    return ops.put_rows(zeros, winners, grad, True).reshape(*input_spec.shape)
