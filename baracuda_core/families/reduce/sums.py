"""Sums and products, and what is one in disguise: mean, trace, counts and tests of truth."""

from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.reduce.axes import (
    Dims,
    reduced_axes,
    reduced_count,
    reduced_shape,
    with_kept_axes,
)
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import PROD, SUM
from baracuda_core.schedules.formulas import elementwise, reduce

Fold = Literal["sum", "product"]
_REDUCERS = {"sum": SUM, "product": PROD}


def accumulated(input: Spec, dtype: DType | None) -> DType:
    """The dtype of a sum or a product."""
    return dtype or (input.dtype if input.dtype.inexact else dtypes.int64)


def elements(input: Ref, dtype: DType) -> Ref:
    """`dtype` applies before accumulating. A load can convert to any but a narrow float."""
    return input if dtype.wide is dtype else input.to(dtype)


def infer(
    input: Spec,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DType | None = None,
    size: Shape | None = None,
) -> Spec:
    # As in PyTorch, a size that changes nothing leaves the dtype alone too.
    dtype = input.dtype if size == input.shape else accumulated(input, dtype)
    return Spec(reduced_shape(input, dim, keepdim, size), dtype)


def plan(
    p: Builder, input: Ref, output: Ref, dim: Dims = None, size: Shape | None = None, *, takes: Fold
) -> None:
    x, axes = elements(input, output.dtype), reduced_axes(input, dim, size)
    reduce(p, _REDUCERS[takes], "x", axes, output, compute=output.dtype.wide, x=x)


def gradient(grad: Value, input_spec: Spec, dim: Dims = None, size: Shape | None = None) -> Value:
    grad = with_kept_axes(grad.to(input_spec.dtype), input_spec, dim, size)
    return grad.broadcast_to(input_spec.shape)


def plan_mean(p: Builder, input: Ref, dim: Dims, output: Ref) -> None:
    values = {"x": elements(input, output.dtype), "n": reduced_count(input, dim)}
    reduce(p, SUM, "x", reduced_axes(input, dim), output, "total / n", output.dtype.wide, **values)


def mean_gradient(ops: Ops, grad: Value, input_spec: Spec, dim: Dims) -> Value:
    share = ops.map("g / n", input_spec.dtype, g=grad, n=reduced_count(input_spec, dim))
    return gradient(share, input_spec, dim)


def product_gradient(
    ops: Ops, grad: Value, input: Value, dim: Dims = None, size: Shape | None = None
) -> Any:
    return ops.prod_backward(with_kept_axes(grad, input, dim, size), input.to(grad.dtype))


def infer_backward(input: Spec) -> Spec:
    return input.like()


def plan_product_backward(p: Builder, grad: Ref, input: Ref, output: Ref) -> None:
    """Each element takes the product of the others. Zeros are counted apart, as none divides."""
    axes = reduced_axes(input, None, grad.shape)
    rest, zeros = (p.empty(grad.shape, dtype) for dtype in (input.dtype.wide, dtypes.int64))
    reduce(p, PROD, "cast(1) if x == 0 else x", axes, rest, x=input)
    reduce(p, SUM, "x == 0", axes, zeros, x=Exact(input))
    formula = (
        "others = rest if x == 0 else rest / x;"
        "g * conj(others) if zeros == (1 if x == 0 else 0) else cast(0)"
    )
    elementwise(p, formula, output, g=grad, x=input, rest=rest, zeros=Exact(zeros))


def trace(ops: Ops, input: Value) -> Any:
    if input.ndim != 2:
        raise checks.bad_shape("input", input, "be a matrix")
    return ops.sum(ops.diagonal(input))


def infer_count(input: Spec, dim: Dims) -> Spec:
    return Spec(reduced_shape(input, dim, False), dtypes.int64)


def plan_count(p: Builder, input: Ref, dim: Dims, output: Ref) -> None:
    reduce(p, SUM, "x != 0", reduced_axes(input, dim), output, x=Exact(input))


def infer_truth(input: Spec, dim: Dims, keepdim: bool) -> Spec:
    """Here alone an empty list means no axis."""
    shape = input.shape if dim == () else reduced_shape(input, dim, keepdim)
    return Spec(shape, dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool_)


def plan_truth(p: Builder, input: Ref, dim: Dims, output: Ref, *, takes: Fold) -> None:
    axes = () if dim == () else reduced_axes(input, dim)
    reduce(p, _REDUCERS[takes], "x", axes, output, compute=dtypes.bool_, x=input)


def equal(ops: Ops, input: Value, other: Value) -> Any:
    if input.ndim != other.ndim or input.shape != other.shape:
        device = other.device if input.device == "cpu" else input.device
        return ops.full((), False, dtype=dtypes.bool_, device=device)
    return ops.all(ops.eq(input, other))
