"""The gradients of saved results, which are mostly the op's own gradient from another start."""

from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.value import Value
from baracuda_core.families.gemm import linear


def unactivated(
    needs: set[str], grad_unactivated: Value, x: Value, weight: Value
) -> dict[str, Value]:
    return linear.gradient(needs, grad_unactivated, x, weight, name="x")


def projections(
    needs: set[str],
    grad_gate: Value,
    grad_up: Value,
    x: Value,
    gate_weight: Value,
    up_weight: Value,
) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for name, grad, weight in (
        ("gate_weight", grad_gate, gate_weight),
        ("up_weight", grad_up, up_weight),
    ):
        wanted = {"weight" if need == name else need for need in needs}
        made = linear.gradient(wanted, grad, x, weight, name="x")
        if "x" in made:
            found["x"] = found["x"] + made["x"] if "x" in found else made["x"]
        if name in needs:
            found[name] = made["weight"]
    return found


def quantile(needs: set[str]) -> dict[str, Value]:
    """The input's gradient reads only `weight`, which depends on q alone."""
    if "q" in needs:
        raise UnsupportedError("it has no second derivative where 'q' needs a gradient")
    return {}
