"""Second moments that are composites. Narrow floats are widened once, and rounded once."""

from typing import Any, Literal

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import Kind
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.reduce.axes import Dims


def with_mean(
    ops: Ops,
    input: Value,
    dim: Dims,
    keepdim: bool,
    arguments: dict[str, Any],
    *,
    spread: Literal["var", "std"],
) -> tuple[Any, Any]:
    axes = None if isinstance(dim, bool) else dim
    return getattr(ops, spread)(**arguments), ops.mean(input, axes, keepdim)


def _variables(input: Value) -> Value:
    """A row for each variable, in the dtype of the arithmetic."""
    checks.rank(0, 1, 2, input=input)
    rows = input.reshape(*(1, 1, *input.shape)[-2:])
    return rows.to(input.dtype.wide if input.dtype.inexact else dtypes.float32)


def _rounded(ops: Ops, result: Value, input: Value) -> Any:
    return ops.squeeze(result.to(input.dtype) if input.dtype.inexact else result)


def _weights(ops: Ops, name: str, weights: Value, x: Value, kinds: tuple[Kind, ...]) -> Any:
    checks.kind(*kinds, **{name: weights})
    checks.shape(x.shape[1:], *[()] * bool(x.shape[1] == 1), **{name: weights})
    formula = f"""invalid("'{name}' cannot hold a negative weight") if w < 0 else w"""
    return ops.map(formula, x.dtype.real, w=weights.reshape(x.shape[1]).to(x.dtype.real))


def _covariance(
    ops: Ops, x: Value, correction: int, fweights: Value | None, aweights: Value | None
) -> Any:
    counts = fweights and _weights(ops, "fweights", fweights, x, ("int", "uint"))
    trust = aweights and _weights(ops, "aweights", aweights, x, ("float",))
    weights = counts * trust if counts and trust else counts or trust
    if weights is None:
        centred = x - ops.mean(x, 1, True)
        return centred @ centred.mH / max(x.shape[1] - correction, 0)
    total = ops.sum(weights)
    centred = x - ops.sum(x * weights, 1, True) / total
    lost = correction * ops.sum(weights * trust) / total if trust and correction else correction
    return centred @ (centred * weights).mH / ops.clamp(total - lost, 0)


def cov(
    ops: Ops, input: Value, correction: int, fweights: Value | None, aweights: Value | None
) -> Any:
    if aweights and aweights.dtype.kind == "float":
        input = input.to(dtypes.promote_types(input.dtype, aweights.dtype))
    return _rounded(ops, _covariance(ops, _variables(input), correction, fweights, aweights), input)


def corrcoef(ops: Ops, input: Value) -> Any:
    products = _covariance(ops, _variables(input), 1, None, None)
    spread = ops.sqrt(ops.real(ops.diagonal(products)))
    ratios = products / spread.unsqueeze(1) / spread
    if ratios.dtype.kind == "complex":
        ratios = ops.complex(*(ops.clamp(part(ratios), -1, 1) for part in (ops.real, ops.imag)))
    else:
        ratios = ops.clamp(ratios, -1, 1)
    return _rounded(ops, ratios, input)
