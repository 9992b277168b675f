"""linear, alone and with an activation, a residual or a gate."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import Epilogue, before_activation, check_activation
from baracuda_core.families.gemm.matvec import matvec
from baracuda_core.families.gemm.mlp import gated_product
from baracuda_core.families.gemm.planner import gemm, own_gemm
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.gemm.small import has_few_rows, is_small, small_product


def infer(input: Spec, weight: Spec, bias: Spec | None, *, name: str = "input") -> Spec:
    checks.dtype(input.dtype, weight=weight, bias=bias)
    checks.min_rank(1, **{name: input})
    checks.shape(("output features", input.shape[-1]), input.shape[-1:], weight=weight)
    shape = (*input.shape[:-1], *weight.shape[:-1])
    checks.broadcasts(shape, bias=bias)
    return Spec(shape, input.dtype)


def plan(
    p: Builder,
    sku: Sku,
    input: Ref,
    weight: Ref,
    bias: Ref | None,
    output: Ref,
    *,
    activation: str | None = None,
    residual: Ref | None = None,
    unactivated: Ref | None = None,
) -> None:
    """Only our kernel for many rows writes what is `unactivated`."""
    tiled = sku.backend == "kernel" and not has_few_rows(p, input)
    if tiled and not (activation or p.forced):
        raise Refused("cuBLASLt is as fast for this many rows")
    a, b = rows(input), rows(weight).mT
    shape = a.shape[0], b.shape[1]
    if bias and (bias.shape != shape[1:] or weight.ndim == 1):  # it is not one number a feature
        bias, residual = None, bias + residual if residual else bias
    addend = residual and residual.broadcast_to(output.shape).reshape(*shape)
    epilogue = Epilogue(addend=addend, bias=bias, activation=activation)
    if tiled:
        own_gemm(
            p, output.reshape(*shape), a, b, epilogue, unactivated and unactivated.reshape(*shape)
        )
    elif sku.backend == "kernel":
        kernel = matvec if shape[0] == 1 and not is_small(b) else small_product
        kernel(p, output.reshape(*shape), a, b.mT, epilogue)
    else:
        gemm(p, output.reshape(*shape), a, b, epilogue, sku.entry.math)


def gradient(
    needs: set[str], grad: Value, input: Value, weight: Value, *, name: str = "input"
) -> dict[str, Value]:
    x, w = rows(input), rows(weight)
    dy, found = grad.reshape(x.shape[0], w.shape[0]), {"bias": grad}
    if name in needs:
        found[name] = (dy @ w.conj()).reshape(*input.shape)
    if "weight" in needs:
        found["weight"] = (dy.mT @ x.conj()).reshape(*weight.shape)
    return found


def infer_activated(
    x: Spec, weight: Spec, bias: Spec | None, activation: str
) -> tuple[Spec, Spec | None]:
    check_activation(activation)
    result = infer(x, weight, bias, name="x")
    # relu's slope can be read from its result.
    return result, None if activation == "relu" else result.like()


def plan_activated(
    p: Builder,
    sku: Sku,
    x: Ref,
    weight: Ref,
    bias: Ref | None,
    activation: str,
    output: Ref,
    unactivated: Ref | None,
) -> None:
    if unactivated and (sku.backend != "kernel" or has_few_rows(p, x)):
        plan(p, sku, x, weight, bias, unactivated)
        Epilogue(activation=activation).apply(p, output, unactivated)
    else:
        plan(p, sku, x, weight, bias, output, activation=activation, unactivated=unactivated)


def activated_gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    weight: Value,
    activation: str,
    output: Value,
    unactivated: Value | None,
) -> dict[str, Value]:
    inner = before_activation(ops, grad, activation, unactivated or output)
    return gradient(needs, inner, x, weight, name="x")


def infer_with_residual(x: Spec, weight: Spec, bias: Spec | None, residual: Spec) -> Spec:
    result = infer(x, weight, bias, name="x")
    checks.dtype(x.dtype, residual=residual)
    checks.broadcasts(result.shape, residual=residual)
    return result


def plan_with_residual(
    p: Builder, sku: Sku, x: Ref, weight: Ref, bias: Ref | None, residual: Ref, output: Ref
) -> None:
    plan(p, sku, x, weight, bias, output, residual=residual)


def residual_gradient(needs: set[str], grad: Value, x: Value, weight: Value) -> dict[str, Value]:
    return {"residual": grad, **gradient(needs, grad, x, weight, name="x")}


def infer_swiglu(x: Spec, gate: Spec, up: Spec) -> Spec:
    checks.dtype(x.dtype, gate=gate, up=up)
    checks.min_rank(1, x=x)
    checks.shape(("output features", x.shape[-1]), gate=gate)
    checks.shape(gate.shape, up=up)
    return Spec((*x.shape[:-1], gate.shape[0]), x.dtype)


def swiglu(ops: Ops, x: Value, gate: Value, up: Value) -> Any:
    return ops.silu_mul(ops.linear(x, gate), ops.linear(x, up))


def plan_swiglu(p: Builder, x: Ref, gate: Ref, up: Ref, output: Ref) -> None:
    if not has_few_rows(p, x):
        raise Refused("it is for one row, and is not batch-invariant")
    matvec(p, rows(output), rows(x), up, Epilogue(), gate)


def plan_swiglu_in_passes(p: Builder, x: Ref, gate: Ref, up: Ref, output: Ref) -> None:
    gated_product(p, x, [gate, up], "silu", output)
