"""The greatest or least elements, and their positions. The trait `greatest` tells them apart."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.map.applied import broadcast_like
from baracuda_core.families.reduce.axes import (
    Dims,
    check_not_empty,
    reduced_axes,
    reduced_shape,
    with_kept_axes,
)
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import AMAX, AMIN, MAX, MIN, SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def infer_value(
    input: Spec, dim: Dims = None, keepdim: bool = False, size: Shape | None = None
) -> Spec:
    check_not_empty(input, dim, size)
    return Spec(reduced_shape(input, dim, keepdim, size), input.dtype)


def plan_value(
    p: Builder, op: Op, input: Ref, output: Ref, dim: Dims = None, size: Shape | None = None
) -> None:
    reducer = AMAX if op.traits["greatest"] else AMIN
    reduce(p, reducer, "x", reduced_axes(input, dim, size), output, x=input)


def value_gradient(
    ops: Ops, grad: Value, input: Value, output: Value, dim: Dims = None, size: Shape | None = None
) -> Any:
    grad, output = (with_kept_axes(value, input, dim, size) for value in (grad, output))
    return ops.amax_backward(grad, input, output, False)


def infer_backward(input: Spec) -> Spec:
    return input.like()


def plan_backward(
    p: Builder, grad: Ref, input: Ref, extreme: Ref, nan_ties: bool, output: Ref
) -> None:
    """Ties share the gradient evenly. Unless NaN ties with NaN, it leaves 0 / 0 to share."""
    tie = "x == y or nan_ties and isnan(x) and isnan(y)"
    values: dict[str, Any] = {"x": input, "y": extreme, "nan_ties": nan_ties}
    ties = p.empty(grad.shape, input.dtype.wide)
    reduce(p, SUM, tie, reduced_axes(input, None, grad.shape), ties, **values)
    formula = f"g / n if {tie} else 0 if n else nan"
    elementwise(p, formula, output, g=grad, n=ties, **values)


def infer_index(input: Spec, dim: int | None, keepdim: bool) -> Spec:
    return Spec(infer_value(input, dim, keepdim).shape, dtypes.int64)


def _locate(p: Builder, op: Op, input: Ref, dim: int | None, outputs: list[Ref | None]) -> None:
    reduce(
        p, MAX if op.traits["greatest"] else MIN, "x", reduced_axes(input, dim), outputs, x=input
    )


def plan_index(p: Builder, op: Op, input: Ref, dim: int | None, output: Ref) -> None:
    _locate(p, op, input, dim, [None, output])


def infer(input: Spec, dim: int | Spec | None, keepdim: bool) -> tuple[Spec, Spec | None]:
    if isinstance(dim, Spec):
        pair = {"input": input, "other": dim}
        return broadcast_like(dtypes.result_type(pair.values()), pair), None
    indices = None if dim is None else infer_index(input, dim, keepdim)
    return infer_value(input, dim, keepdim), indices


def plan(
    p: Builder, op: Op, input: Ref, dim: int | Ref | None, values: Ref, indices: Ref | None
) -> None:
    if isinstance(dim, Ref):
        formula = "maximum(a, b)" if op.traits["greatest"] else "minimum(a, b)"
        elementwise(p, formula, values, values.dtype.wide, a=input, b=dim)
    elif dim is None:
        plan_value(p, op, input, values)
    else:
        _locate(p, op, input, dim, [values, indices])


def gradient(
    ops: Ops,
    op: Op,
    grad: Value,
    input: Value,
    dim: int | Value | None,
    values: Value,
    indices: Value,
) -> Any:
    """Along an axis the first extreme takes it all. Otherwise ties share it evenly."""
    if isinstance(dim, Value):
        shares = "g / 2 if a == b else 0 if a < b else g, g / 2 if a == b else 0 if a > b else g"
        a, b = (input, dim) if op.traits["greatest"] else (dim, input)
        return dict(zip(("input", "dim"), ops.map(shares, [grad.dtype] * 2, g=grad, a=a, b=b)))
    if dim is None:
        grad, values = (with_kept_axes(value, input, None) for value in (grad, values))
        return ops.amax_backward(grad, input, values, True)
    grad, indices = (with_kept_axes(value, input, dim) for value in (grad, indices))
    return ops.place_along_axis(grad, indices, input.shape, dim)


def infer_placed(input: Spec, shape: Shape) -> Spec:
    return Spec(shape, input.dtype)


def plan_placed(p: Builder, input: Ref, indices: Ref, dim: int, output: Ref) -> None:
    at = Position(output.shape, dim if output.ndim else None)
    elementwise(p, "x if i == at else 0", output, x=input, i=Exact(indices), at=at)
