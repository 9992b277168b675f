"""cumsum, nancumsum and cumprod."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.reduce.sums import accumulated, elements
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.scan import scan
from baracuda_core.schedules.scanners import (
    RUNNING_PRODUCT,
    RUNNING_SUM,
    WIDE_AFFINE,
    WIDE_PRODUCT,
    Scanner,
)


def infer(input: Spec, dim: int, dtype: DType | None) -> Spec:
    geometry.axis(dim, input.ndim)
    return input.like(accumulated(input, dtype))


def _shifted(x: str, steps: str) -> str:
    """The formula of x * 2^steps."""
    by = f"real(cast({steps}))"
    parts = f"complex(ldexp(real({x}), {by}), ldexp(imag({x}), {by}))"
    return f"({parts} if kind == 'complex' else ldexp({x}, {by}))"


def _plan(
    p: Builder, scanner: Scanner, input: Ref, dim: int, reverse: bool, output: Ref, finish: str
) -> None:
    x = elements(input, output.dtype)
    scan(p, scanner, "x", dim, output, finish, compute=output.dtype.wide, reverse=reverse, x=x)


def plan_sum(p: Builder, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    _plan(p, RUNNING_SUM, input, dim, reverse, output, "total")


def plan_product(p: Builder, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    if output.dtype.inexact:
        _plan(p, WIDE_PRODUCT, input, dim, reverse, output, _shifted("factor", "factor_exponent"))
    else:
        _plan(p, RUNNING_PRODUCT, input, dim, reverse, output, "total")


def sum_gradient(ops: Ops, grad: Value, dim: int, reverse: bool) -> Value:
    result: Value = ops.cumsum(grad, dim, reverse=not reverse)
    return result


def infer_nan_sum(a: Spec, axis: int | None, dtype: DType | None) -> Spec:
    dtype = dtype or (dtypes.int64 if a.dtype is dtypes.bool_ else a.dtype)
    lines = Spec((a.size,)) if axis is None or not a.ndim else a
    return infer(lines, axis or 0, dtype)


def plan_nan_sum(p: Builder, a: Ref, axis: int | None, output: Ref) -> None:
    """NaN is found before `dtype` applies, as no integer is NaN."""
    x, term = Exact(a.reshape(*output.shape)), f"cast({output.dtype}(0 if isnan(x) else x))"
    scan(p, RUNNING_SUM, term, axis or 0, output, compute=output.dtype.wide, x=x)


def nan_sum_gradient(ops: Ops, grad: Value, a: Value, axis: int | None) -> Any:
    sums = sum_gradient(ops, grad, axis or 0, False).reshape(*a.shape)
    return ops.map("0 if isnan(x) else g", a.dtype, x=a, g=sums)


def product_gradient(ops: Ops, grad: Value, input: Value, dim: int, reverse: bool) -> Value:
    result: Value = ops.cumprod_backward(grad, input.to(grad.dtype), dim, reverse)
    return result


def infer_backward(input: Spec) -> Spec:
    return input.like()


def plan_product_backward(
    p: Builder, grad: Ref, input: Ref, dim: int, reverse: bool, output: Ref
) -> None:
    """dx[i] = prod(x[:i]) * (g[i] + s[i + 1]), where s[i] = x[i] * (g[i] + s[i + 1]).

    Nothing is divided, so zeros need no care. Either factor may be out of range where dx is not.
    """
    earlier = [p.empty_like(input.like(dtype)) for dtype in (input.dtype.wide, dtypes.int32)]
    scan(p, WIDE_PRODUCT, "x", dim, earlier, None, input.dtype.wide, reverse, True, x=input)
    finish = f"""
top = term_exponent if g == 0 or term_exponent > 0 else int32(0)
dx = conj(earlier) * ({_shifted("g", "-top")} + {_shifted("term", "term_exponent - top")})
{_shifted("dx", "steps + top")}"""
    values = {"x": input, "g": grad, "earlier": earlier[0], "steps": Exact(earlier[1])}
    term = "conj(x), g"
    scan(p, WIDE_AFFINE, term, dim, output, finish, reverse=not reverse, exclusive=True, **values)
