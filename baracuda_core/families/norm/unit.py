"""normalize: y = x / max(length, eps), where length is x's p-norm."""

from math import isinf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.reduce.axes import Dims, reduced_axes, reduced_shape
from baracuda_core.families.reduce.norms import norm_of_order
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.formulas import along, elementwise, reduce


def infer(input: Spec, dim: Dims) -> tuple[Spec, Spec]:
    lengths = Spec(reduced_shape(input, dim, True), input.dtype.wide.real)
    return Spec(input.shape, input.dtype), lengths


def plan_rows(
    p: Builder, input: Ref, dim: Dims, arguments: dict[str, Any], output: Ref, length: Ref | None
) -> None:
    if arguments["p"] != 2:
        raise Refused("it serves p = 2")
    formula = "length = sqrt(sum(x * x)); x * (1 / maximum(length, eps)), length"
    along(
        p,
        formula,
        reduced_axes(input, dim) or [0],
        [output, length],
        input.dtype.wide,
        x=input,
        eps=arguments["eps"],
    )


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
        dot = ops.map("real(conj(dy) * x)", length.dtype, dy=grad, x=input)
        formula = "-dot / eps / eps if y < eps else 0"
        found["eps"] = ops.map(formula, length.dtype, dot=dot, y=length, eps=eps)
    return found


def infer_backward(input: Spec) -> Spec:
    return Spec(input.shape, input.dtype)


def plan_backward(
    p: Builder, grad: Ref, input: Ref, length: Ref, order: float, dim: Dims, eps: Any, output: Ref
) -> None:
    formula = f"""
r = 1 / maximum(y, eps)
ties = maximum(sum(cast(abs(x) == y)), 1) if tied else 1
slope = {norm_of_order(order).slope}
(dy - slope * (sum(real(conj(dy) * x)) * r / ties) if y >= eps else dy) * r"""
    values = {"dy": Exact(grad), "x": Exact(input), "y": length, "tied": isinf(order)}
    along(
        p,
        formula,
        reduced_axes(input, dim) or [0],
        [output],
        length.dtype,
        p=order,
        eps=eps,
        **values,
    )
