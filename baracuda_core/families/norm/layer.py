"""Norms over the last axes: rms_norm, layer_norm, and the forms that first add a residual."""

from typing import Any, TypeVar

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.families.norm.kernel import by_column, check_parameters, normalize_rows
from baracuda_core.ir.reducers import MOMENTS, SUM
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.rows import as_rows

Tensor = TypeVar("Tensor", bound=Value)


def infer(
    op: Any, input: Spec, normalized_shape: Shape, weight: Spec | None, bias: Spec | None = None
) -> list[Spec]:
    lead = input.ndim - len(normalized_shape)
    if not normalized_shape or lead < 0 or input.shape[lead:] != normalized_shape:
        raise ArgumentValueError(
            f"'normalized_shape' is {normalized_shape}; it must be the last axes of {input.shape}"
        )
    check_parameters(input, normalized_shape, {"weight": weight, "bias": bias})
    statistics = [Spec(input.shape[:lead], input.dtype.wide) for _ in op.entry.saved]
    return [Spec(input.shape, input.dtype), *statistics]


def _covered(x: Spec, weight: Spec | None, bias: Spec | None) -> Shape:
    """The axes that an add_ form normalises: those of its parameters, or the last."""
    parameter = weight or bias
    return x.shape[-max(parameter.ndim if parameter else 1, 1) :]


def infer_added(
    op: Any, x: Spec, residual: Spec, weight: Spec | None, bias: Spec | None = None
) -> list[Spec]:
    require(x.ndim, "'x' needs at least one axis")
    if residual.shape != x.shape:
        raise ArgumentValueError(f"'residual' has shape {residual.shape}, not {x.shape}")
    if residual.dtype not in op.dtypes:
        raise ArgumentTypeError(f"'residual' is {residual.dtype}; convert it to {x.dtype}")
    sum = Spec(x.shape, dtypes.promote_types(x.dtype, residual.dtype))
    output, *statistics = infer(op, sum, _covered(x, weight, bias), weight, bias)
    return [output, sum, *statistics]


class _Call:
    """The four ops' arguments and results, under one set of names."""

    def __init__(self, op: Any, arguments: dict[str, Any], outputs: list[Any]) -> None:
        results = dict(zip(op.results, outputs))
        self.output: Ref = results["output"]
        self.sum, self.mean, self.rstd = map(results.get, ("sum", "mean", "rstd"))
        self.x: Ref = arguments.get("input") or arguments["x"]
        self.residual, self.weight, self.bias = map(arguments.get, ("residual", "weight", "bias"))
        self.centered, self.wide = "mean" in results, self.output.dtype.wide
        self.eps = self.wide.eps if arguments["eps"] is None else arguments["eps"]
        covered = arguments.get("normalized_shape") or _covered(self.x, self.weight, self.bias)
        self.trailing = len(covered)


def plan_rows(p: Builder, op: Any, arguments: dict[str, Any], outputs: list[Any]) -> None:
    call = _Call(op, arguments, outputs)
    if not call.x.size:
        for ref in filter(None, outputs):
            p.clear(ref)
        return

    def rows(ref: Any) -> Any:
        return ref and as_rows(p, ref.to(call.output.dtype), call.trailing)

    x, kind = rows(call.x), "Standardized" if call.centered else "RootMeanSquare"
    affine, added = by_column(p, x, call.weight, call.bias), (rows(call.residual), rows(call.sum))
    normalize_rows(p, kind, x, rows(call.output), affine, call.eps, call.mean, call.rstd, *added)


def per_row(statistic: Tensor, x: Spec) -> Tensor:
    return statistic.reshape(*statistic.shape, *(1,) * (x.ndim - statistic.ndim))


def plan_in_passes(p: Builder, op: Any, arguments: dict[str, Any], outputs: list[Any]) -> None:
    call = _Call(op, arguments, outputs)
    x, wide, lead = call.sum or call.x, call.wide, call.x.ndim - call.trailing
    elementwise(p, "a + b", [call.sum], wide, a=call.x, b=call.residual)
    mean, rstd, variance = (
        per_row(ref or p.empty(x.shape[:lead], wide), x) for ref in (call.mean, call.rstd, None)
    )
    axes = range(lead, x.ndim)
    if call.centered:
        reduce(p, MOMENTS, "x", axes, [mean, variance], finish="mean, m2 / count", x=x)
    else:
        reduce(p, SUM, "x * x", axes, variance, finish="total / n", x=x, n=x.size // rstd.size)
    elementwise(p, "rsqrt(v + eps)", rstd, wide, v=variance, eps=call.eps)
    formula = (
        "y = (x - m if centered else x) * r * (1 if w is None else w); y if b is None else y + b"
    )
    values = {"m": mean, "r": rstd, "w": call.weight, "b": call.bias, "centered": call.centered}
    elementwise(p, formula, call.output, wide, x=x, **values)
