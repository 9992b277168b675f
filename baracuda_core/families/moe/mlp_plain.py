"""moe_mlp's backward pass in ops that have gradients, for second derivatives and forward mode.
Each choice keeps its place, as (tokens, k, columns)."""

from collections.abc import Collection, Sequence
from typing import Any

from baracuda_core.base.dtypes import float32
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.moe.gate import Gate, halves
from baracuda_core.families.moe.gradients import by_choice, outer_sums
from baracuda_core.families.moe.mlp_backward import GRADIENTS
from baracuda_core.families.quant.weight import Weight


def _stack(arguments: dict[str, Any], name: str) -> Weight:
    return Weight(name, arguments[name])


def _chosen(ops: Ops, ordered: Value, order: Value, arguments: dict[str, Any]) -> tuple[Any, Any]:
    """The ids, with -1 for no expert, and each choice's row, with zeros for those."""
    ids, count = rows(arguments["ids"]), _stack(arguments, "down").spec.shape[0]
    ids = ops.where(ops.eq(ids, count), -1, ids)
    picked = by_choice(ops, ordered, order.narrow(0, 0, ids.size).reshape(*ids.shape))
    return ids, ops.where(ops.ge(ids, 0).unsqueeze(2), picked, 0)


def _through_projections(
    ops: Ops, needs: Collection[str], slopes: Sequence[Value], ids: Value, arguments: dict[str, Any]
) -> dict[str, Value]:
    found, (count, wide, _) = {}, _stack(arguments, "gate_up").spec.shape
    grad = ops.stack(slopes, 3 if arguments["interleaved"] else 2).reshape(*ids.shape, wide)
    if "x" in needs:
        gate_up = _stack(arguments, "gate_up").dense(ops, grad.dtype)
        found["x"] = ops.sum(ops.moe_gemm(grad, gate_up.mT, ids), 1)
    if "gate_up" in needs:
        found["gate_up"] = outer_sums(ops, grad, rows(arguments["x"]), ids, count)
    if "gate_up_bias" in needs:
        ones = filled(ops, ids.unsqueeze(2), 1, grad.dtype)
        found["gate_up_bias"] = outer_sums(ops, grad, ones, ids, count).squeeze(2)
    return found


def saved_gradient(
    ops: Ops,
    needs: Collection[str],
    grad_projections: Value,
    order: Value,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    ids, grad = _chosen(ops, grad_projections, order, arguments)
    found = _through_projections(ops, needs, halves(grad, 2), ids, arguments)
    return {name: value.reshape(*arguments[name].shape) for name, value in found.items()}


def backward(
    ops: Ops,
    grad: Value,
    projections: Value,
    order: Value,
    weights: Value,
    down_bias: Value | None,
    needs: Collection[str],
    arguments: dict[str, Any],
) -> list[Value | None]:
    (ids, sums), gate = _chosen(ops, projections, order, arguments), Gate.of(arguments)
    down = _stack(arguments, "down").dense(ops, grad.dtype)
    weight = ops.where(ops.ge(ids, 0), weights, 0).unsqueeze(2)
    values = dict(zip("ab", halves(sums, 2)), weight=weight, **gate.values(grad.dtype))
    *slopes, hidden, terms = ops.map(
        gate.backward + "da, db, weight * hidden, g * hidden",
        [grad.dtype] * 3 + [float32],
        g=ops.moe_gemm(grad, down.mT, ids),
        **values,
    )
    found = _through_projections(ops, needs, slopes, ids, arguments)
    for name, right in ("down", hidden), ("down_bias", weight.to(grad.dtype)):
        if name in needs:
            made = outer_sums(ops, grad, right, ids, down.shape[0])
            found[name] = made if name == "down" else made.squeeze(2)
    if "weights" in needs:
        total = ops.sum(terms, 2)
        if down_bias:
            total = total + ops.moe_gemm(grad, down_bias.unsqueeze(1), ids).squeeze(2)
        found["weights"] = total.to(weights.dtype)
    return [found.get(name) for name in GRADIENTS]
