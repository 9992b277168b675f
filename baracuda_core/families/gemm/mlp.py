"""gated_mlp. Of its three wide intermediates it keeps two: the backward kernel reads the gate and
the up projection anyway, so their product costs it one more store."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.gemm.products import rows
from baracuda_core.schedules.formulas import elementwise

# An activation -> its function in ir/definitions.py, and that function's `approximate`.
_GATES = {
    "silu": ("silu", "none"),
    "relu": ("relu", "none"),
    "gelu": ("gelu", "none"),
    "gelu_tanh": ("gelu", "tanh"),
}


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
    checks.one_of(_GATES, activation=activation)
    checks.min_rank(1, x=x)
    checks.rank(2, **weights)
    hidden, features = gate_weight.shape[0], down_weight.shape[0]
    checks.shape((hidden, x.shape[-1]), gate_weight=gate_weight, up_weight=up_weight)
    checks.shape((features, hidden), down_weight=down_weight)
    checks.broadcasts((*x.shape[:-1], features), residual=residual)
    return [Spec((*x.shape[:-1], width), x.dtype) for width in (features, hidden, hidden)]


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
    function, approximate = _GATES[activation]
    a, b = p.ops.linear(x, gate_weight, out=gate), p.ops.linear(x, up_weight, out=up)
    product = p.empty_like(a) if gate else a
    narrow = x.dtype.wide is not x.dtype
    formula = f"{function}(a) * b"
    elementwise(
        p, formula, [product], x.dtype.wide, a=a, b=b, approximate=approximate, narrow=narrow
    )
    if residual:
        p.ops.linear_residual(product, down_weight, None, residual, out=output)
    else:
        p.ops.linear(product, down_weight, out=output)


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
    function, approximate = _GATES[activation]
    dy, found = rows(grad), {"residual": grad}
    results = [f"{function}_backward(a, g * b)", f"g * {function}(a)"]
    results += [f"{function}(a) * b"] * ("down_weight" in needs)
    d_gate, d_up, *product = ops.map(
        ", ".join(results),
        [x.dtype] * len(results),
        g=dy @ down_weight,
        a=rows(gate),
        b=rows(up),
        approximate=approximate,
        narrow=x.dtype.itemsize < 4,
    )
    if product:
        found["down_weight"] = dy.mT @ product.pop()
    if "x" in needs:
        found["x"] = ops.addmm(d_gate @ gate_weight, d_up, up_weight).reshape(*x.shape)
    for name, inner in (("gate_weight", d_gate), ("up_weight", d_up)):
        if name in needs:
            found[name] = inner.mT @ rows(x)
    return found
