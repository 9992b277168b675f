"""dynamic_update_slice and dynamic_slice: copies to and from a box whose corner is data."""

from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.shape import words
from baracuda_core.ir.functions import Array


def _check(operand: Spec, box: Shape, name: str, start_indices: Any) -> None:
    if len(box) != operand.ndim or not all(0 <= a <= b for a, b in zip(box, operand.shape)):
        raise ArgumentValueError(f"'{name}' has shape {box}, which does not fit in {operand.shape}")
    listed = type(start_indices) is list
    starts = start_indices if listed else [start_indices]
    shape = (
        (len(starts), *(n for start in starts for n in start.shape)) if listed else starts[0].shape
    )
    if shape != (operand.ndim,):
        raise ArgumentValueError(f"'start_indices' must be {operand.ndim} integers, one an axis")
    if any(start.dtype.kind not in ("int", "uint") for start in starts):
        raise ArgumentTypeError("'start_indices' must be integers")


def _wraps(allowed: bool | Shape, rank: int) -> tuple[Any, ...]:
    return checks.per_axis(rank, None, allow_negative_indices=allowed)[0] if rank else ()


def infer_update(
    operand: Spec, update: Spec, start_indices: Any, allow_negative_indices: bool | Shape
) -> Spec:
    _wraps(allow_negative_indices, operand.ndim)
    _check(operand, update.shape, "update", start_indices)
    checks.dtype(operand.dtype, update=update)
    return operand.like()


def infer_slice(
    operand: Spec, start_indices: Any, slice_sizes: Shape, allow_negative_indices: bool | Shape
) -> Spec:
    _wraps(allow_negative_indices, operand.ndim)
    _check(operand, slice_sizes, "slice_sizes", start_indices)
    return Spec(slice_sizes, operand.dtype)


def plan_update(
    p: Builder,
    operand: Ref,
    update: Ref,
    start_indices: Any,
    allow_negative_indices: bool | Shape,
    output: Ref,
) -> None:
    if not output.coincides(operand):
        p.copy(output, operand)
    _move(p, output, update, start_indices, allow_negative_indices, into_box=True)


def plan_slice(
    p: Builder, operand: Ref, start_indices: Any, allow_negative_indices: bool | Shape, output: Ref
) -> None:
    _move(p, operand, output, start_indices, allow_negative_indices, into_box=False)


def _move(
    p: Builder, whole: Ref, part: Ref, starts: Any, allowed: bool | Shape, into_box: bool
) -> None:
    if not part.size:
        return
    wraps = _wraps(allowed, whole.ndim)
    if isinstance(starts, Ref):
        starts = [starts.select(0, d) for d in range(whole.ndim)]
    if p.on_host:
        p.host(_on_host, whole, part, starts, wraps, into_box)
        return
    order = layout.fastest_first(whole.strides, range(whole.ndim))
    sizes, steps = layout.merge_axes(part.shape, [whole.strides, part.strides], order)
    free = [d for d in range(whole.ndim) if part.shape[d] != whole.shape[d]]
    vec = words.pack_width(sizes[0], (whole, steps[0]), (part, steps[1]))
    vec = layout.aligned_width(vec, *(whole.strides[d] for d in free))

    dtype, index = words.raw(whole.dtype), layout.index_type(sizes, steps)
    unroll, packs = words.unroll(vec * dtype.itemsize), [sizes[0] // vec, *sizes[1:]]
    sides = [struct(ref, layout.index_array(index, s)) for ref, s in zip((whole, part), steps)]
    axes = [(starts[d], whole.shape[d], part.shape[d], whole.strides[d], wraps[d]) for d in free]
    corner = [_start(p, *axis) for axis in axes or [(0, 0, 0, 0, False)]]
    name = (
        f"move_box<{dtype.ctype}, {str(into_box).lower()}, {vec}, {unroll}, "
        f"Shape<{index}, {len(sizes)}>, {len(corner)}>"
    )
    p.launch(
        Kernel("shape/box.cu", name),
        ceil_div(prod(packs), words.THREADS * unroll),
        words.THREADS,
        *sides,
        layout.shape_argument(index, packs),
        struct(*corner),
    )


def _start(p: Builder, start: Any, size: int, length: int, stride: int, wraps: bool) -> Packed:
    """Start of box.cu."""
    narrow = isinstance(start, Ref) and start.dtype is dtypes.int32
    given = (start, p.scalar(0, dtypes.int64)) if narrow else (None, p.scalar(start, dtypes.int64))
    return struct(*given, size if wraps else 0, size - length, stride)


def _on_host(whole: Array, part: Array, starts: list[Any], wraps: Shape, into_box: bool) -> None:
    box = []
    for start, size, length, wrap in zip(map(int, starts), whole.shape, part.shape, wraps):
        first = min(max(start + size if wrap and start < 0 else start, 0), size - length)
        box.append(slice(first, first + length))
    if into_box:
        whole[tuple(box)] = part
    else:
        part[...] = whole[tuple(box)]


def update_gradient(
    ops: Ops,
    needs: frozenset[str],
    grad: Value,
    update_spec: Spec,
    start_indices: Any,
    allow_negative_indices: bool | Shape,
) -> dict[str, Any]:
    found, options = {}, {"allow_negative_indices": allow_negative_indices}
    if "operand" in needs:
        zeros = ops.zeros((), dtype=grad.dtype, device=grad.device).broadcast_to(update_spec.shape)
        found["operand"] = ops.dynamic_update_slice(grad, zeros, start_indices, **options)
    if "update" in needs:
        found["update"] = ops.dynamic_slice(grad, start_indices, update_spec.shape, **options)
    return found


def slice_gradient(
    ops: Ops,
    grad: Value,
    operand_spec: Spec,
    start_indices: Any,
    allow_negative_indices: bool | Shape,
) -> Any:
    zeros = ops.zeros((), dtype=grad.dtype, device=grad.device).broadcast_to(operand_spec.shape)
    return ops.dynamic_update_slice(
        zeros, grad, start_indices, allow_negative_indices=allow_negative_indices
    )


def gathered_slice(
    ops: Ops,
    operand: Value,
    start_indices: Any,
    slice_sizes: Shape,
    allow_negative_indices: bool | Shape,
) -> Value:
    """Under vmap, where each example may have its own corner."""
    starts = start_indices if type(start_indices) is list else ops.unbind(start_indices)
    wraps = _wraps(allow_negative_indices, operand.ndim)
    for d, (start, size, length) in enumerate(zip(starts, operand.shape, slice_sizes)):
        if length != size:
            at = ops.map(
                "k + minimum(maximum(s + wrap if s < 0 else s, 0), last)",
                dtypes.int64,
                k=ops.arange(length, device=operand.device),
                s=start,
                wrap=size if wraps[d] else 0,
                last=size - length,
            )
            at = at.reshape(*geometry.replaced((1,) * operand.ndim, d, length))
            operand = ops.gather(
                operand, d, at.broadcast_to(geometry.replaced(operand.shape, d, length))
            )
    return operand


def _corner(operand: Spec, start_index: Any, axis: int) -> list[Any]:
    return [start_index if d == axis % operand.ndim else 0 for d in range(operand.ndim)]


def infer_in_dim(operand: Spec, start_index: Spec | Number, slice_size: int, axis: int) -> Spec:
    checks.min_rank(1, operand=operand)
    checks.rank(0, start_index=start_index)
    checks.kind("int", "uint", start_index=start_index)
    axis = geometry.axis(axis, operand.ndim, "axis")
    checks.within(0, operand.shape[axis], slice_size=slice_size)
    return Spec(geometry.replaced(operand.shape, axis, slice_size), operand.dtype)


def in_dim(
    ops: Ops,
    operand: Value,
    start_index: Any,
    slice_size: int,
    axis: int,
    allow_negative_indices: bool,
) -> Any:
    corner = _corner(operand, start_index, axis)
    sizes = geometry.replaced(operand.shape, axis % operand.ndim, slice_size)
    return ops.dynamic_slice(operand, corner, sizes, allow_negative_indices=allow_negative_indices)


def in_dim_gradient(
    ops: Ops,
    grad: Value,
    operand_spec: Spec,
    start_index: Any,
    axis: int,
    allow_negative_indices: bool,
) -> Any:
    corner = _corner(operand_spec, start_index, axis)
    return slice_gradient(ops, grad, operand_spec, corner, allow_negative_indices)
