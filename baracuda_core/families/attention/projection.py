"""qkv_projection. Each result lies in memory as [batch, tokens, heads, size], which is how its rows
of the product come out, so nothing is copied."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks

_SWAPPED = (0, 2, 1, 3)


def infer(
    x: Spec, weight: Spec, num_heads: int, num_kv_heads: int | None, bias: Spec | None
) -> list[Spec]:
    checks.axes("batch, tokens, features", x=x)
    heads = [num_heads, *[num_heads if num_kv_heads is None else num_kv_heads] * 2]
    checks.positive(num_heads=num_heads, num_kv_heads=num_kv_heads)
    checks.dtype(x.dtype, weight=weight, bias=bias)
    if weight.ndim != 2 or weight.shape[1] != x.shape[2] or weight.shape[0] % sum(heads) != 0:
        raise checks.bad_shape("weight", weight, f"be ({sum(heads)} * head size, {x.shape[2]})")
    checks.shape(weight.shape[:1], bias=bias)
    shapes = [(x.shape[0], count, x.shape[1], weight.shape[0] // sum(heads)) for count in heads]
    return [Spec(shape, x.dtype, geometry.strides_in_order(shape, _SWAPPED)) for shape in shapes]


def _as_rows(heads: Any) -> Any:
    batch, count, tokens, size = heads.shape
    return heads.permute(*_SWAPPED).reshape(batch * tokens, count * size)


def plan(p: Builder, x: Ref, weight: Ref, bias: Ref | None, outputs: list[Ref]) -> None:
    x, start = x.reshape(x.shape[0] * x.shape[1], x.shape[2]), 0
    for rows in map(_as_rows, outputs):
        width = rows.shape[1]
        p.ops.linear(x, *(ref and ref.narrow(0, start, width) for ref in (weight, bias)), out=rows)
        start += width


def gradient(
    ops: Ops, needs: set[str], grad: Value, grad_k: Value, grad_v: Value, x: Value, weight: Value
) -> dict[str, Value]:
    dy = ops.cat([_as_rows(part) for part in (grad, grad_k, grad_v)], 1)
    found = {"bias": dy}
    if "x" in needs:
        found["x"] = (dy @ weight).reshape(*x.shape)
    if "weight" in needs:
        found["weight"] = dy.mT @ x.reshape(dy.shape[0], x.shape[2])
    return found
