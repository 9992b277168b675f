"""lora_linear."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.lora import group
from baracuda_core.families.lora.backward import gradients_by_name, targets_of
from baracuda_core.families.lora.projection import Projection, latent_spec, plain_dtype
from baracuda_core.families.quant.weight import Weight


def _projection(arguments: Mapping[str, Any]) -> Projection:
    a, b, scale, dropout, key = (arguments[n] for n in ("a", "b", "scale", "dropout", "generator"))
    return Projection(Weight("weight", arguments["weight"]), a, b, scale, dropout, key, 0)


def infer(arguments: Mapping[str, Any], x: Spec, bias: Spec | None) -> list[Spec]:
    checks.min_rank(1, x=x)
    projection = _projection(arguments)
    outputs = projection.check(x.shape[-1], "a", "b")
    checks.dtype(x.dtype, bias=bias)
    checks.shape((outputs,), bias=bias)
    return [Spec((*x.shape[:-1], outputs), x.dtype), latent_spec(x, [projection])]


def composite(ops: Ops, arguments: Mapping[str, Any], x: Value, bias: Value | None) -> list[Any]:
    projection = _projection(arguments)
    y = projection.plain(ops, x.to(plain_dtype(x, [projection])))
    return [(y + bias if bias else y).to(x.dtype), None]


def plan(
    p: Builder,
    arguments: Mapping[str, Any],
    x: Ref,
    bias: Ref | None,
    output: Ref,
    latent: Ref | None,
) -> None:
    group.project_all(p, [_projection(arguments)], rows(x), [bias], [rows(output)], latent)


def gradient(
    ops: Ops, op: Op, arguments: Mapping[str, Any], wanted: list[bool], grad: Value, latent: Value
) -> dict[str, Any]:
    found = gradients_by_name(ops, op, arguments, wanted, grad_output=grad, latent=latent)
    return {**found, "bias": grad}


def plan_backward(
    p: Builder,
    op: Op,
    arguments: Mapping[str, Any],
    x: Ref,
    grad_output: Ref,
    latent: Ref,
    gradients: list[Ref],
) -> None:
    projections = [_projection(arguments)]
    targets = targets_of(op, arguments, gradients)
    group.pass_all_back(p, projections, x, [rows(grad_output)], latent, targets)
