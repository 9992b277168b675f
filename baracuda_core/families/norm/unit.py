"""normalize: y = x / max(length, eps), where length is x's p-norm."""

from math import isinf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.norm.kernel import by_column, normalize_rows
from baracuda_core.families.paired_sums import paired_sums
from baracuda_core.families.reduce.axes import Dims, reduced_axes, reduced_shape
from baracuda_core.families.reduce.norms import norm_of_order
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import as_rows


def infer(input: Spec, dim: Dims) -> tuple[Spec, Spec]:
    lengths = Spec(reduced_shape(input, dim, True), input.dtype.wide.real)
    return Spec(input.shape, input.dtype), lengths


def plan_rows(
    p: Builder, input: Ref, dim: Dims, arguments: dict[str, Any], output: Ref, length: Ref | None
) -> None:
    axes = sorted(reduced_axes(input, dim))
    if (
        arguments["p"] != 2
        or not input.size
        or axes != [*range(input.ndim - len(axes), input.ndim)]
    ):
        raise Refused("it serves p = 2 over the last axes")
    x, y = (as_rows(p, ref, len(axes)) for ref in (input, output))
    normalize_rows(p, "UnitLength", x, y, by_column(p, x), arguments["eps"], None, length)


def plan_in_passes(
    p: Builder, input: Ref, dim: Dims, arguments: dict[str, Any], output: Ref, length: Ref | None
) -> None:
    order, real = arguments["p"], input.dtype.wide.real
    length = length or p.empty(reduced_shape(input, dim, True), real)
    norm, axes, x = norm_of_order(order), reduced_axes(input, dim), Exact(input)
    reduce(p, norm.reducer, norm.term, axes, length, norm.finish, real, x=x, p=order)
    formula = "x / maximum(length, eps)"
    elementwise(p, formula, output, real, x=x, length=length, eps=arguments["eps"])


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    input: Value,
    length: Value,
    p: float,
    dim: Dims,
    eps: Any,
) -> dict[str, Value]:
    found = {"input": ops.normalize_backward(grad, input, length, p, dim, eps)}
    if "eps" in needs:
        along = ops.map("real(conj(dy) * x)", length.dtype, dy=grad, x=input)
        formula = "-along / eps / eps if y < eps else 0"
        found["eps"] = ops.map(formula, length.dtype, along=along, y=length, eps=eps)
    return found


def infer_backward(input: Spec) -> Spec:
    return Spec(input.shape, input.dtype)


def plan_backward(
    p: Builder, grad: Ref, input: Ref, length: Ref, order: float, dim: Dims, eps: Any, output: Ref
) -> None:
    along, ties = p.empty_like(length), p.empty_like(length)
    values: dict[str, Any] = {"dy": Exact(grad), "x": Exact(input), "y": length}
    tie = "1.0 if abs(x) == y else 0.0" if isinf(order) else "0.0"
    term = f"complex(real(conj(dy) * x), {tie})"
    paired_sums(p, term, reduced_axes(input, dim), [along, ties], length.dtype, **values)
    formula = f"""
r = 1 / maximum(y, eps)
slope = {norm_of_order(order).slope}
(dy - slope * (along * r / maximum(ties, 1.0)) if y >= eps else dy) * r"""
    elementwise(
        p, formula, output, length.dtype, along=along, ties=ties, p=order, eps=eps, **values
    )
