"""qkv_projection. Each result lies in memory as [batch, tokens, heads, size], which is how its rows
of the product come out, so nothing is copied."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks

_SWAPPED = (0, 2, 1, 3)


def _parts(name: str, given: Any, heads: Sequence[int]) -> list[tuple[str, Any, int]]:
    """Each tensor of an argument, with its name and its count of heads."""
    if type(given) is not list:
        return [(name, given, sum(heads))]
    require(len(given) == len(heads), f"'{name}' must be one tensor, or one each for q, k and v")
    return [(f"{name}[{i}]", part, count) for i, (part, count) in enumerate(zip(given, heads))]


def infer(x: Spec, weight: Any, num_heads: int, num_kv_heads: int | None, bias: Any) -> list[Spec]:
    checks.axes("batch, tokens, features", x=x)
    weights = {name: part for name, part, _ in _parts("weight", weight, (1, 1, 1))}
    return infer_heads(x, weights, num_heads, num_kv_heads, bias)


def infer_heads(
    x: Spec, named: dict[str, Spec], num_heads: int, num_kv_heads: int | None, bias: Any
) -> list[Spec]:
    """`named` has the stacked weight, or the three."""
    heads = [num_heads, *[num_heads if num_kv_heads is None else num_kv_heads] * 2]
    checks.positive(num_heads=num_heads, num_kv_heads=num_kv_heads)
    weights = [*zip(named, named.values(), heads if len(named) > 1 else [sum(heads)])]
    (name, first, count), features = weights[0], x.shape[2]
    if first.ndim != 2 or first.shape[1] != features or first.shape[0] % count != 0:
        raise checks.bad_shape(name, first, f"be ({count} * head size, {features})")
    size = first.shape[0] // count
    for parts, rest in (weights, (features,)), (_parts("bias", bias, heads), ()):
        for name, part, count in parts:
            checks.dtype(x.dtype, **{name: part})
            checks.shape((count * size, *rest), **{name: part})
    shapes = [(x.shape[0], count, x.shape[1], size) for count in heads]
    return [Spec(shape, x.dtype, geometry.strides_in_order(shape, _SWAPPED)) for shape in shapes]


def as_rows(heads: Any) -> Any:
    batch, count, tokens, size = heads.shape
    return heads.permute(*_SWAPPED).reshape(batch * tokens, count * size)


def apart(stacked: Any, likes: Sequence[Spec]) -> list[Any]:
    """The shares of q, k and v, which are as wide as `likes`."""
    if type(stacked) is list:
        return stacked
    widths = [like.shape[1] for like in likes]
    starts = accumulate(widths, initial=0)
    return [stacked and stacked.narrow(0, start, n) for start, n in zip(starts, widths)]


def plan(p: Builder, x: Ref, weight: Any, bias: Any, outputs: list[Ref]) -> None:
    x, targets = x.reshape(x.shape[0] * x.shape[1], x.shape[2]), [*map(as_rows, outputs)]
    for rows, *operands in zip(targets, apart(weight, targets), apart(bias, targets)):
        p.ops.linear(x, *operands, out=rows)


def gradient(
    ops: Ops,
    needs: set[str],
    grad: Value,
    grad_k: Value,
    grad_v: Value,
    x: Value,
    weight: Any,
    bias_spec: Any,
) -> dict[str, Any]:
    """Two products in the place of six. Weights that come apart are stacked only meanwhile."""
    parts = [as_rows(part) for part in (grad, grad_k, grad_v)]
    dy, listed = ops.cat(parts, 1), type(weight) is list
    found = {"bias": parts if type(bias_spec) is list else dy}
    if "x" in needs:
        found["x"] = (dy @ (ops.cat(weight) if listed else weight)).reshape(*x.shape)
    if "weight" in needs:
        stacked = dy.mT @ x.reshape(dy.shape[0], x.shape[2])
        found["weight"] = apart(stacked, parts) if listed else stacked
    return found
