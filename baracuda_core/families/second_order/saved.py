"""The gradients of saved results, which are mostly the op's own gradient from another start."""

from typing import Any

from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.gemm import linear
from baracuda_core.families.reduce import exponential, moments, norms, sums
from baracuda_core.families.reduce.axes import Dims
from baracuda_core.families.softmax import gumbel


def vector_norm(
    ops: Ops, grad_unrounded: Value, x: Value, ord: float, dim: Dims, unrounded: Value
) -> Any:
    return norms.gradient(ops, grad_unrounded, x, ord, dim, unrounded)


def logsumexp(
    ops: Ops, grad_log_total: Value, input: Value, dim: Dims, shift: Value, log_total: Value
) -> Any:
    return exponential.gradient(ops, grad_log_total, input, dim, shift, log_total)


def variance(
    ops: Ops,
    op: Op,
    arguments: dict[str, Any],
    mean: Value,
    spread: Value,
    grad_mean: Value,
    grad_spread: Value,
) -> Any:
    x, dim, *options = (arguments[name] for name in ("input", "dim", "unbiased", "correction"))
    found = moments.gradient(ops, op, grad_spread, x, dim, options[0], options[1], mean, spread)
    return found + sums.mean_gradient(ops, grad_mean, x, None if type(dim) is bool else dim)


def soft_sample(
    ops: Ops, needs: set[str], grad_soft: Value, soft: Value, tau: Any, dim: int
) -> Any:
    return gumbel.gradient(ops, needs, grad_soft, soft, tau, dim)


def unactivated(
    needs: set[str], grad_unactivated: Value, x: Value, weight: Value
) -> dict[str, Value]:
    return linear.gradient(needs, grad_unactivated, x, weight, "x")


def projections(
    grad_gate: Value, grad_up: Value, x: Value, gate_weight: Value, up_weight: Value
) -> dict[str, Value]:
    gate, up = (
        linear.gradient({"x", "weight"}, grad, x, weight, "x")
        for grad, weight in ((grad_gate, gate_weight), (grad_up, up_weight))
    )
    return {"x": gate["x"] + up["x"], "gate_weight": gate["weight"], "up_weight": up["weight"]}


def quantile(needs: set[str]) -> dict[str, Value]:
    """The input's gradient reads only `weight`, which depends on q alone."""
    if "q" in needs:
        raise UnsupportedError("it has no second derivative where 'q' needs a gradient")
    return {}
