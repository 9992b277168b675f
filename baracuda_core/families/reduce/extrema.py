"""argmax and max."""

from typing import Any

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import OutOfRangeError
from baracuda_core.families.map import Exact, Position, elementwise
from baracuda_core.families.map.entry import broadcast_like
from baracuda_core.families.reduce import MAX, reduce
from baracuda_core.families.reduce.axes import reduced_axes, reduced_shape, with_kept_axes
from baracuda_core.geometry import Shape
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value


def infer_index(input: Spec, dim: int | None, keepdim: bool) -> Spec:
    if any(input.shape[d] == 0 for d in reduced_axes(input, dim)):
        raise OutOfRangeError(f"'input' has shape {input.shape}; an empty axis has no extreme")
    return Spec(reduced_shape(input, dim, keepdim), dtypes.int64)


def plan_index(p: Builder, input: Ref, dim: int | None, output: Ref) -> None:
    reduce(p, MAX, "x", reduced_axes(input, dim), [None, output], x=input)


def infer(input: Spec, dim: int | Spec | None, keepdim: bool) -> tuple[Spec, Spec | None]:
    if isinstance(dim, Spec):
        return broadcast_like(
            dtypes.result_type((input, dim)), {"input": input, "other": dim}
        ), None
    indices = infer_index(input, dim, keepdim)
    return Spec(indices.shape, input.dtype), None if dim is None else indices


def plan(p: Builder, input: Ref, dim: int | Ref | None, values: Ref, indices: Ref | None) -> None:
    if isinstance(dim, Ref):
        elementwise(p, "maximum(a, b)", values, values.dtype.wide, a=input, b=dim)
    else:
        reduce(p, MAX, "x", reduced_axes(input, dim), [values, indices], x=input)


def gradient(
    ops: Ops, grad: Value, input: Value, dim: int | Value | None, values: Value, indices: Value
) -> Any:
    """Along an axis the first extreme takes it all. Otherwise ties share it evenly."""
    if isinstance(dim, Value):
        shares = "g / 2 if a == b else 0 if a < b else g, g / 2 if a == b else 0 if a > b else g"
        return dict(
            zip(("input", "dim"), ops.map(shares, [grad.dtype] * 2, g=grad, a=input, b=dim))
        )
    if dim is None:
        ties = ops.map("x == y or isnan(x) and isnan(y)", dtypes.bool_, x=input, y=values)
        return ops.map("g / n if tie else 0", input.dtype, g=grad, n=ops.sum(ties), tie=ties)
    grad, indices = (with_kept_axes(value, input, dim) for value in (grad, indices))
    return ops.place_along_axis(grad, indices, input.shape, dim)


def infer_placed(input: Spec, shape: Shape) -> Spec:
    return Spec(shape, input.dtype)


def plan_placed(p: Builder, input: Ref, indices: Ref, dim: int, output: Ref) -> None:
    at = Position(output.shape, dim if output.ndim else None)
    elementwise(p, "x if i == at else 0", output, x=input, i=Exact(indices), at=at)
