"""gated_mlp. Of its three wide intermediates it keeps two: the backward kernel reads the gate and
the up projection anyway, so their product costs it one more store."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import ACTIVATIONS, options
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.gemm.sums import map_products


def infer(
    x: Spec,
    gate_weight: Spec,
    up_weight: Spec,
    down_weight: Spec,
    residual: Spec | None,
    activation: str,
) -> list[Spec]:
    weights = {"gate_weight": gate_weight, "up_weight": up_weight, "down_weight": down_weight}
    checks.dtype(x.dtype, **weights, residual=residual)
    checks.one_of(ACTIVATIONS, activation=activation)
    checks.min_rank(1, x=x)
    checks.rank(2, **weights)
    hidden, features = gate_weight.shape[0], down_weight.shape[0]
    checks.shape((hidden, x.shape[-1]), gate_weight=gate_weight, up_weight=up_weight)
    checks.shape((features, hidden), down_weight=down_weight)
    checks.broadcasts((*x.shape[:-1], features), residual=residual)
    return [Spec((*x.shape[:-1], width), x.dtype) for width in (features, hidden, hidden)]


def gate_formula(activation: str) -> str:
    """Of the gate `a` and the up projection `b`."""
    return f"{ACTIVATIONS[activation]}(a) * b"


def gate_gradients(activation: str, product: bool) -> str:
    """Those of `a` and `b`, from that of their `product`, `g`; and that product again."""
    function = ACTIVATIONS[activation]
    results = f"{function}_backward(a, g * b), g * {function}(a)"
    return f"{results}, {gate_formula(activation)}" if product else results


def gated_product(
    p: Builder,
    x: Ref,
    weights: list[Ref],
    activation: str,
    output: Ref,
    gate: Ref | None = None,
    up: Ref | None = None,
) -> None:
    """output = activation(gate) * up, where those two are x's projections by the weights."""
    formula, statics = gate_formula(activation), options(activation, x.dtype)
    sums = {"a": gate and rows(gate), "b": up and rows(up)}
    map_products(p, formula, [rows(output)], [(rows(x), weights)], sums, **statics)


def plan(
    p: Builder,
    x: Ref,
    gate_weight: Ref,
    up_weight: Ref,
    down_weight: Ref,
    residual: Ref | None,
    activation: str,
    output: Ref,
    gate: Ref | None,
    up: Ref | None,
) -> None:
    product = p.empty((*x.shape[:-1], gate_weight.shape[0]), x.dtype)
    gated_product(p, x, [gate_weight, up_weight], activation, product, gate, up)
    if residual:
        p.ops.linear_residual(product, down_weight, None, residual, out=output)
    else:
        p.ops.linear(product, down_weight, out=output)


def gate_backward(
    ops: Ops, grad: Value, weight: Value, gate: Value, up: Value, activation: str, product: bool
) -> list[Value]:
    values = {"g": grad @ weight, "a": gate, "b": up, **options(activation, gate.dtype)}
    return [*ops.map(gate_gradients(activation, product), [gate.dtype] * (2 + product), **values)]


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    gate_weight: Value,
    up_weight: Value,
    down_weight: Value,
    activation: str,
    gate: Value,
    up: Value,
) -> dict[str, Value]:
    dy, found = rows(grad), {"residual": grad}
    d_gate, d_up, *product = ops.gate_backward(
        dy, down_weight, rows(gate), rows(up), activation, "down_weight" in needs
    )
    if product:
        found["down_weight"] = dy.mT @ product.pop()
    if "x" in needs:
        found["x"] = ops.addmm(d_gate @ gate_weight, d_up, up_weight).reshape(*x.shape)
    for name, inner in (("gate_weight", d_gate), ("up_weight", d_up)):
        if name in needs:
            found[name] = inner.mT @ rows(x)
    return found
