"""The backward passes of permuting and of moe_gemm. None reads anything back from the device."""

from typing import Any

from baracuda_core.base.dtypes import float32
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.moe.experts import check_frozen, described
from baracuda_core.families.quant.weight import Weight


def by_choice(ops: Ops, rows: Value, permutation: Value) -> Any:
    chosen = ops.index_select(rows, 0, permutation.reshape(permutation.size))
    return chosen.reshape(*permutation.shape, rows.shape[1])


def permuted(ops: Ops, grad: Value, permutation: Value) -> Any:
    if grad.dtype.wide is float32 and grad.dtype.itemsize > 1:
        return ops.moe_unpermute(grad, permutation)
    return ops.sum(by_choice(ops, grad, permutation), 1)


def unpermuted(
    ops: Ops, needs: set[str], grad: Value, rows: Value, permutation: Value, weights: Value | None
) -> dict[str, Any]:
    grad, found = grad.to(float32).unsqueeze(1), {}
    if "rows" in needs:
        shape = permutation.size, rows.shape[1]
        terms = (grad * weights.to(float32).unsqueeze(2)) if weights else grad
        terms = terms.broadcast_to((*permutation.shape, shape[1])).reshape(*shape)
        zeros = filled(ops, rows, 0, float32)
        found["rows"] = ops.index_add(zeros, 0, permutation.reshape(shape[0]), terms)
    if "weights" in needs:
        found["weights"] = ops.sum(by_choice(ops, rows, permutation) * grad, 2)
    return found


def _by_expert(ops: Ops, x: Value, ids: Value, count: int) -> Any:
    """moe_permute, of a row for each token or for each choice."""
    if x.ndim == 3:
        x, ids = x.reshape(ids.size, x.shape[2]), ids.reshape(ids.size, 1)
    return ops.moe_permute(x, ids, count)


def outer_sums(ops: Ops, a: Value, b: Value, ids: Value, count: int) -> Any:
    """For each of `count` experts, the sum over its choices of the outer products of their rows."""
    (left, offsets, _), (right, _, _) = (_by_expert(ops, each, ids, count) for each in (a, b))
    return ops.grouped_mm(left.mT, right, offs=offsets.narrow(0, 1, count))


def routed(
    ops: Ops,
    needs: set[str],
    grad: Value,
    x: Value,
    experts: Any,
    ids: Value,
    weights: Value | None,
    format: str | None,
) -> dict[str, Any]:
    check_frozen(needs, experts=experts)
    found: dict[str, Any] = {}
    if "x" in needs:
        dense = Weight("experts", described(experts, format)).dense(ops, x.dtype)
        shares = ops.moe_gemm(grad, dense.mT, ids, weights)
        found["x"] = shares if x.ndim == 3 else ops.sum(shares, 1)
    if "weights" in needs:
        unweighted = ops.moe_gemm(x, experts, ids, format=format)
        found["weights"] = ops.sum(ops.map("g * y", float32, g=grad, y=unweighted), 2)
    if "experts" in needs and not experts.size:
        found["experts"] = None
    elif "experts" in needs:
        if weights:
            grad = ops.map("g * w", x.dtype, g=grad, w=weights.unsqueeze(2))
        found["experts"] = outer_sums(ops, grad, x, ids, experts.shape[0])
    return found
