"""lora_qkv. Its results lie as those of qkv_projection do."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.attention import projection as qkv
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.lora import group
from baracuda_core.families.lora.backward import gradients_by_name, targets_of
from baracuda_core.families.lora.projection import check_named, latent_spec, named, plain_dtype


def infer(
    arguments: Mapping[str, Any], x: Spec, num_heads: int, num_kv_heads: int | None, bias: Any
) -> list[Spec]:
    checks.axes("batch, tokens, features", x=x)
    projections, features = named(arguments, *"qkv"), x.shape[2]
    weights = {
        each.weight.name: Spec((check_named(each, features), features), x.dtype)
        for each in projections
    }
    heads = qkv.infer_heads(x, weights, num_heads, num_kv_heads, bias)
    return [*heads, latent_spec(x, projections)]


def composite(
    ops: Ops, arguments: Mapping[str, Any], x: Value, num_heads: int, bias: Any
) -> list[Any]:
    projections = named(arguments, *"qkv")
    wide = rows(x).to(plain_dtype(x, projections))
    found = [each.plain(ops, wide) for each in projections]
    found = [y + own if own else y for y, own in zip(found, qkv.apart(bias, found))]
    size = found[0].shape[1] // num_heads
    heads = (y.to(x.dtype).reshape(*x.shape[:2], y.shape[1] // size, size) for y in found)
    return [*(y.movedim(2, 1) for y in heads), None]


def plan(p: Builder, arguments: Mapping[str, Any], x: Ref, bias: Any, outputs: list[Any]) -> None:
    *heads, latent = outputs
    targets = [*map(qkv.as_rows, heads)]
    group.project_all(
        p, named(arguments, *"qkv"), rows(x), qkv.apart(bias, targets), targets, latent
    )


def gradient(
    ops: Ops,
    op: Op,
    arguments: Mapping[str, Any],
    wanted: list[bool],
    needs: set[str],
    grad: Value,
    grad_k: Value,
    grad_v: Value,
    latent: Value,
) -> dict[str, Any]:
    grads = {"grad_q": grad, "grad_k": grad_k, "grad_v": grad_v}
    found = gradients_by_name(ops, op, arguments, wanted, **grads, latent=latent)
    if "bias" in needs:
        parts = [ops.sum(qkv.as_rows(part), 0) for part in grads.values()]
        found["bias"] = parts if type(arguments["bias"]) is list else ops.cat(parts)
    return found


def plan_backward(
    p: Builder, op: Op, arguments: Mapping[str, Any], x: Ref, latent: Ref, gradients: list[Ref]
) -> None:
    projections = named(arguments, *"qkv")
    targets = targets_of(op, arguments, gradients)
    grads = [qkv.as_rows(arguments[f"grad_{name}"]) for name in "qkv"]
    group.pass_all_back(p, projections, x, grads, latent, targets)
