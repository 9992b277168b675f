"""The greatest or least elements, and their positions. The trait `greatest` tells them apart."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.map.applied import broadcast_like
from baracuda_core.families.reduce.axes import (
    Dims,
    check_not_empty,
    reduced_axes,
    reduced_shape,
    with_kept_axes,
)
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.ir.reducers import AMAX, AMIN, MAX, MIN
from baracuda_core.schedules.formulas import elementwise, reduce


def infer_value(
    input: Spec, dim: Dims = None, keepdim: bool = False, size: Shape | None = None
) -> Spec:
    check_not_empty(input, dim, size)
    return Spec(reduced_shape(input, dim, keepdim, size), input.dtype)


def plan_value(
    p: Builder,
    input: Ref,
    output: Ref,
    dim: Dims = None,
    size: Shape | None = None,
    *,
    greatest: bool,
) -> None:
    reducer = AMAX if greatest else AMIN
    reduce(p, reducer, "x", reduced_axes(input, dim, size), output, x=input)


def value_gradient(
    ops: Ops, grad: Value, input: Value, output: Value, dim: Dims = None, size: Shape | None = None
) -> Any:
    grad, output = (with_kept_axes(value, input, dim, size) for value in (grad, output))
    return shared_by_ties(ops, grad, input, output, False)


def shared_by_ties(ops: Ops, grad: Value, input: Value, extreme: Value, nan_ties: bool) -> Any:
    """Evenly, where `grad` broadcasts. Unless NaN ties with NaN, it leaves 0 / 0 to share."""
    formula = """
tie = x == y or nan_ties and isnan(x) and isnan(y)
n = sum(cast(tie)) if shared else cast(tie)
g / n if tie else 0 if n else nan"""
    axes = reduced_axes(input, None, grad.shape)
    values = {"x": input, "g": grad, "y": extreme, "nan_ties": nan_ties, "shared": bool(axes)}
    return ops.along(formula, axes, input.dtype, **values)


def infer_index(input: Spec, dim: int | None, keepdim: bool) -> Spec:
    return Spec(infer_value(input, dim, keepdim).shape, dtypes.int64)


def _locate(
    p: Builder, greatest: bool, input: Ref, dim: int | None, outputs: list[Ref | None]
) -> None:
    reduce(p, MAX if greatest else MIN, "x", reduced_axes(input, dim), outputs, x=input)


def plan_index(p: Builder, input: Ref, dim: int | None, output: Ref, *, greatest: bool) -> None:
    _locate(p, greatest, input, dim, [None, output])


def infer(input: Spec, dim: int | Spec | None, keepdim: bool) -> tuple[Spec, Spec | None]:
    if isinstance(dim, Spec):
        pair = {"input": input, "other": dim}
        return broadcast_like(dtypes.result_type(pair.values()), pair), None
    indices = None if dim is None else infer_index(input, dim, keepdim)
    return infer_value(input, dim, keepdim), indices


def plan(
    p: Builder,
    input: Ref,
    dim: int | Ref | None,
    values: Ref,
    indices: Ref | None,
    *,
    greatest: bool,
) -> None:
    if isinstance(dim, Ref):
        formula = "maximum(a, b)" if greatest else "minimum(a, b)"
        elementwise(p, formula, values, values.dtype.wide, a=input, b=dim)
    elif dim is None:
        plan_value(p, input, values, greatest=greatest)
    else:
        _locate(p, greatest, input, dim, [values, indices])


def gradient(
    ops: Ops,
    grad: Value,
    input: Value,
    dim: int | Value | None,
    values: Value,
    indices: Value,
    *,
    greatest: bool = True,
) -> Any:
    """Along an axis the first extreme takes it all. Otherwise ties share it evenly."""
    if isinstance(dim, Value):
        shares = "g / 2 if a == b else 0 if a < b else g, g / 2 if a == b else 0 if a > b else g"
        a, b = (input, dim) if greatest else (dim, input)
        return dict(zip(("input", "dim"), ops.map(shares, [grad.dtype] * 2, g=grad, a=a, b=b)))
    if dim is None:
        grad, values = (with_kept_axes(value, input, None) for value in (grad, values))
        return shared_by_ties(ops, grad, input, values, True)
    grad, indices = (with_kept_axes(value, input, dim) for value in (grad, indices))
    return ops.place_along_axis(grad, indices, input.shape, dim)


def infer_placed(input: Spec, shape: Shape) -> Spec:
    return Spec(shape, input.dtype)


def plan_placed(p: Builder, input: Ref, indices: Ref, dim: int, output: Ref) -> None:
    at = Position(output.shape, dim if output.ndim else None)
    elementwise(p, "x if i == at else 0", output, x=input, i=Exact(indices), at=at)
