"""Backward ops that are linear in their one tensor: the gradient is the forward op again."""

from collections.abc import Collection
from math import prod
from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.indexing.lookup import widened


def gathered(ops: Ops, grad: Value, indices: Value, dim: int) -> Any:
    return ops.gather(grad, dim, indices)


def upper_pairs(ops: Ops, grad: Value, input_spec: Spec) -> Any:
    above = ops.triu(filled(ops, grad, True, dtypes.bool_), 1)
    return ops.masked_select(grad + grad.mT, above, size=input_spec.size)


def taken_rows(ops: Ops, grad: Value, table_spec: Spec, rows: Value) -> Any:
    return ops.put_rows(filled(ops, table_spec, 0), rows, grad, True)


def put_rows(
    ops: Ops, needs: Collection[str], grad: Value, rows: Value, source_spec: Spec, accumulate: bool
) -> dict[str, Value]:
    found = {"table": grad, "source": ops.take_rows(grad, rows).reshape(*source_spec.shape)}
    if "table" in needs and not accumulate:
        found["table"] = ops.put_rows(grad, rows, filled(ops, source_spec, 0), False)
    return found


def looked_up(ops: Ops, grad: Value, indices: Value, skipped: int) -> Any:
    """As in PyTorch, it is not scaled by frequency, and so forward mode is the true one."""
    indices = widened(indices)
    keys = ops.map("cast(-1) if i == skipped else i", indices.dtype, i=indices, skipped=skipped)
    return ops.take_rows(grad, keys)


def resampled(ops: Ops, grad: Value, input_spec: Spec, arguments_spec: dict[str, Any]) -> Any:
    reverse = {"shape": input_spec.shape, "transposed": not arguments_spec["transposed"]}
    return ops.interpolate_backward(**{**arguments_spec, "input": grad, **reverse})


def grid(ops: Ops, grad: Value, grad_spec: Spec, align_corners: bool | None) -> Any:
    return ops.affine_grid(grad, (grad.shape[0], 1, *grad_spec.shape[1:-1]), align_corners)


def aligned_regions(
    ops: Ops,
    grad: Value,
    grad_spec: Spec,
    boxes: Any,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    return ops.roi_align(grad, boxes, grad_spec.shape[2:], spatial_scale, sampling_ratio, aligned)


def distances(ops: Ops, grad: Value, grad_spec: Spec, query_offset: Any, symmetric: bool) -> Any:
    zeros = filled(ops, grad, 0, shape=(1, 1, *grad_spec.shape[2:]))
    bias = ops.alibi(zeros, filled(ops, grad, 1, shape=(1,)), query_offset, symmetric)
    return (grad.reshape(*grad.shape, 1, 1) * bias).broadcast_to(grad_spec.shape)


def pooled(
    ops: Ops, grad: Value, grad_spec: Spec, taken: Value | None, arguments_spec: dict[str, Any]
) -> Any:
    options, rank = arguments_spec, len(arguments_spec["kernel"])
    outputs = grad_spec.shape[-rank:]
    if taken:
        return ops.take_rows(grad.reshape(grad.size), _positions(ops, grad.shape, taken, options))
    if options["kind"] != "sliding":
        return getattr(ops, f"adaptive_avg_pool{rank}d")(grad, outputs)
    windows = options["kernel"], options["stride"], options["padding"]
    divisor = [options["divisor"]] if options["divisor"] else []
    means = getattr(ops, f"avg_pool{rank}d")(
        grad, *windows, True, options["counts_padding"], *divisor
    )
    for axis, length in enumerate(outputs, -rank):  # ceil_mode only adds windows at the end
        means = means.narrow(axis, 0, length)
    return means


def _positions(ops: Ops, shape: Shape, taken: Value, options: dict[str, Any]) -> Any:
    """In the flat input: the first with the low bits of `taken`, from its window's corner on."""
    rank = len(options["kernel"])

    def counted(*lengths: int) -> Any:
        return ops.arange(prod(lengths), device=taken.device).reshape(*lengths)

    corner: Any = 0
    for axis in range(-rank, 0) if options["kind"] == "sliding" else ():
        steps = counted(taken.shape[axis], *(1,) * (-axis - 1))
        corner = corner * shape[axis] + steps * options["stride"][axis] - options["padding"][axis]
    low_bits = 256**taken.dtype.itemsize - 1 if taken.dtype.itemsize < 4 else -1
    planes = counted(*shape[:-rank], *(1,) * rank)
    formula = (
        "at = corner + ((t - corner) & low_bits); plane * size + at if at < size else cast(-1)"
    )
    operands = {"corner": corner, "low_bits": low_bits, "size": prod(shape[-rank:])}
    return ops.map(formula, planes.dtype, t=taken, plane=planes, **operands)
