"""linalg_vector_norm, and the formulas of a p-norm that distances share."""

from math import inf, isinf, isnan
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.reduce.axes import (
    Dims,
    reduced_axes,
    reduced_count,
    reduced_shape,
    with_kept_axes,
)
from baracuda_core.ir.operands import Input
from baracuda_core.ir.reducers import AMAX, AMIN, SUM, Reducer
from baracuda_core.schedules.formulas import reduce


class Norm(NamedTuple):
    """Formulas over an element `x`, the norm `y` and its order `p`."""

    reducer: Reducer
    term: str
    finish: str
    slope: str  # dy / dx; where the norm is an extreme, for each element that reaches it


_AT_EXTREME = "sign(x) if abs(x) == real(y) else cast(0)"
_SPECIAL = {
    0.0: Norm(SUM, "x != 0", "total", "cast(0)"),
    1.0: Norm(SUM, "abs(x)", "total", "sign(x)"),
    2.0: Norm(SUM, "real(conj(x) * x)", "sqrt(total)", "cast(0) if y == 0 else x / y"),
    inf: Norm(AMAX, "abs(x)", "total", _AT_EXTREME),
    -inf: Norm(AMIN, "abs(x)", "total", _AT_EXTREME),
}
_GENERAL = Norm(
    SUM,
    "pow(abs(x), p)",
    "pow(total, 1 / p)",
    "cast(0) if x == 0 or y == 0 else sign(x) * pow(abs(x) / real(y), real(p) - 1)",
)


def norm_of_order(order: float) -> Norm:
    return _SPECIAL.get(order, _GENERAL)


def infer(x: Spec, ord: float, dim: Dims, keepdim: bool, dtype: DType | None) -> tuple[Spec, Spec]:
    require(not isnan(ord), "'ord' cannot be NaN")
    dtype = dtype or x.dtype
    if dtype.kind != x.dtype.kind or dtypes.promote_types(dtype, x.dtype) is not dtype:
        raise ArgumentTypeError(f"'dtype' is {dtype}; use {x.dtype} or a wider one of its kind")
    if (ord < 0 or isinf(ord)) and reduced_count(x, dim) == 0:
        raise ArgumentValueError(f"'x' has shape {x.shape}; an empty axis has no {ord} norm")
    shape = reduced_shape(x, dim, keepdim)
    return Spec(shape, dtype.real), Spec(shape, dtype.real.wide)


def plan(
    p: Builder, x: Ref, ord: float, dim: Dims, dtype: DType | None, outputs: list[Any]
) -> None:
    norm, wide = norm_of_order(ord), (dtype or x.dtype).wide
    finish, axes = f"y = {norm.finish}; y, y", reduced_axes(x, dim)
    reduce(p, norm.reducer, norm.term, axes, outputs, finish, wide.real, x=Input(x, wide), p=ord)


def gradient(ops: Ops, grad: Value, x: Value, ord: float, dim: Dims, unrounded: Value) -> Any:
    g, y = (with_kept_axes(value, x, dim) for value in (grad, unrounded))
    if isinf(ord):  # ties share it evenly
        ties = ops.sum(ops.map("abs(x) == real(y)", dtypes.bool_, x=x, y=y), dim, True)
        g = ops.map("g / n", y.dtype, g=g.to(y.dtype), n=ties)
    return ops.map(f"g * ({norm_of_order(ord).slope})", x.dtype, x=x, g=g, y=y, p=ord)
