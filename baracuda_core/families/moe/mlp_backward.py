"""moe_mlp's backward pass, by SonicMoE's method: of the rows it keeps the projections alone.

With g = grad @ down, a routing weight's gradient is the sum of g * hidden, so the down projection's
results are not needed. The epilogue that has g makes `hidden` again, for the gradient of `down`.
"""

from collections.abc import Collection
from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.moe.experts import Experts, dense_shape
from baracuda_core.families.moe.gate import Gate, halves
from baracuda_core.families.moe.groups import Routing
from baracuda_core.families.moe.mlp import LIVE, Order, stored
from baracuda_core.families.moe.permute import Chosen, combine
from baracuda_core.families.moe.product import gathered, grouped_product, on_wgmma, row_product
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import along, elementwise
from baracuda_core.schedules.product.dense import Product
from baracuda_core.schedules.product.epilogue import STRIP, Sums, epilogue_loop

GRADIENTS = "x", "gate_up", "down", "weights", "gate_up_bias", "down_bias"
_SLICE = 2048  # columns of `hidden` that are made again at a time


def gradient(
    ops: Ops,
    needs: Collection[str],
    grad: Value,
    arguments: dict[str, Any],
    projections: Value,
    order: Value,
) -> dict[str, Value]:
    given, wanted = dict(arguments), [name for name in GRADIENTS if name in needs]
    del given["gate_up_bias"]
    given |= {name: rows(given[name]) for name in ("ids", "weights")}
    given["x"] = rows(given["x"]) if "gate_up" in needs else None
    made = ops.moe_mlp_backward(rows(grad), projections, order, **given, needs=wanted)
    found = zip(wanted, made if len(wanted) > 1 else [made])
    return {name: value.reshape(*arguments[name].shape) for name, value in found}


def infer(
    grad: Spec,
    gate_up: Spec,
    down: Spec,
    weights: Spec,
    needs: Collection[str],
    arguments: dict[str, Any],
) -> list[Spec | None]:
    """A matrix's gradient lies as the matrix does."""
    count, wide, depth = dense_shape(*stored(arguments, "gate_up"))
    x, *biases = (grad.shape[0], depth), (count, wide), (count, grad.shape[1])
    specs = [Spec(x, grad.dtype), _laid_like(gate_up), _laid_like(down)]
    specs += [Spec(weights.shape, weights.dtype), *(Spec(shape, grad.dtype) for shape in biases)]
    return [spec if name in needs else None for name, spec in zip(GRADIENTS, specs)]


def _laid_like(stack: Spec) -> Spec:
    _, columns, depth = stack.shape
    transposed = stack.strides[1] == 1 and stack.strides[2] != 1
    return Spec(stack.shape, stack.dtype, (columns * depth, 1, columns) if transposed else None)


def plan(
    p: Builder,
    sku: Sku,
    grad: Ref,
    projections: Ref,
    order: Ref,
    x: Ref | None,
    ids: Ref,
    weights: Ref,
    down_bias: Ref | None,
    arguments: dict[str, Any],
    outputs: list[Ref | None],
) -> None:
    """The matrices' gradients lend their memory until they are written. That of `gate_up` comes
    last, unless the experts are so wide that it pays to make `hidden` again, a slice at a time,
    so that the projections' gradient can lie in that of `down`."""
    d_x, d_gate_up, d_down, d_weights, d_gate_up_bias, d_down_bias = outputs
    if not ids.size:
        for output in filter(None, outputs):
            p.clear(output)
        return
    dtype, gate, ordered = grad.dtype, Gate.of(arguments), Order.of(order, ids)
    gate_up, down = (Experts.of(p, sku, *stored(arguments, n), dtype) for n in ("gate_up", "down"))
    (count, _, inner), groups = down.shape, ordered.groups

    def room(width: int, lender: Ref | None = None) -> Ref:
        shape = ids.size, width
        return (
            lender.view(shape) if lender and prod(shape) <= lender.size else p.empty(shape, dtype)
        )

    def outer_sums(output: Ref, by_token: Ref, sources: Ref | None, by_row: Ref) -> None:
        grouped_product(p, output, by_token.mT, by_row.mT, groups, Routing(sources))

    weight = p.ops.index_select(weights.reshape(ids.size), 0, ordered.choices).unsqueeze(1)
    late = d_down if d_down and _defers(d_down, d_gate_up, projections) else None
    d_sums = room(2 * inner, late) if d_x or d_gate_up or d_gate_up_bias else None
    top = p.workspace_top

    dy, sources = gathered(p, grad, ordered.tokens, groups, inner)
    hidden = room(inner, d_gate_up) if d_down and not late else None
    values = dict(zip("ab", halves(projections, 1)), weight=weight, **gate.values(dtype))
    slopes = [*(halves(d_sums, 1, gate.interleaved) if d_sums else (None, None)), hidden]
    terms = _through_gate(p, slopes, bool(d_weights), dy, sources, down, gate, ordered, values)
    if d_weights and terms:
        _weights_gradient(p, d_weights, terms, grad, Chosen(ids, count, down_bias), ordered)
    if d_down and hidden:
        outer_sums(d_down, dy, sources, hidden)
    if d_down_bias:
        outer_sums(d_down_bias.unsqueeze(2), dy, sources, weight.to(dtype))
    p.workspace_top = top

    if d_x and d_sums:
        shares = room(d_x.shape[1], d_gate_up)
        gate_up.product(p, shares, d_sums, groups, Routing(), transposed=True)
        combine(p, d_x, shares, ordered.permutation, None, Chosen(ids, count))
        p.workspace_top = top
    if d_gate_up_bias and d_sums:
        ones = p.ops.ones((ids.size, 1), dtype=dtype, device=p.device)
        outer_sums(d_gate_up_bias.unsqueeze(2), d_sums, None, ones)
    if d_gate_up and d_sums and x:
        outer_sums(d_gate_up.mT, *gathered(p, x, ordered.tokens, groups, 2 * inner), d_sums)
    p.workspace_top = top

    if late:
        dy, sources = gathered(p, grad, ordered.tokens, groups, inner)
        step = 256 * ceil_div(ceil_div(inner, ceil_div(inner, _SLICE)), 256)
        buffer = room(min(step, inner))
        for first in range(0, inner, step):
            width = min(step, inner - first)
            some, part = (
                {n: values[n].narrow(1, first, width) for n in "ab"},
                buffer.narrow(1, 0, width),
            )
            elementwise(p, gate.forward + "weight * hidden", part, float32, **values | some)
            outer_sums(late.narrow(2, first, width), dy, sources, part)


def _defers(d_down: Ref, d_gate_up: Ref | None, projections: Ref) -> bool:
    _, features, inner = d_down.shape
    return bool(d_gate_up) and inner > features and projections.size <= d_down.size


def _through_gate(
    p: Builder,
    slopes: list[Ref | None],
    sums: bool,
    dy: Ref,
    sources: Ref | None,
    down: Experts,
    gate: Gate,
    order: Order,
    values: dict[str, Any],
) -> Ref | None:
    """Fills the `slopes`: both projections' gradients, and weight * hidden. If `sums`, it returns
    (parts, rows), which add up to the gradient of each row's weight."""
    shape, groups = values["a"].shape, order.groups
    formula = gate.backward + "da, db, weight * hidden, "
    if not (sums or any(slopes)):
        return None
    if not (down.data.size and on_wgmma(p, dy.dtype)):
        g, totals = p.empty(shape, dy.dtype), p.empty((shape[0], 1), float32) if sums else None
        down.product(p, g, dy, groups, Routing(sources), transposed=True)
        along(p, formula + "sum(g * hidden)", [1], [*slopes, totals], float32, g=g, **values)
        return totals and totals.mT
    strips = p.empty((ceil_div(shape[1], STRIP), shape[0]), float32) if sums else None
    outputs = [*slopes, strips]
    loop = epilogue_loop(formula + "g * hidden", outputs, float32, g=Sums(float32), **values)
    whole = 1, *shape  # the same for all groups
    targets = [ref if ref is strips else ref.broadcast_to(whole) for ref in loop.targets]
    loop = loop._replace(shape=whole, targets=targets)
    for slab, some in down.slabs(p, dy.dtype, groups):
        row_product(p, Product(dy, [slab.mT], loop), some, Routing(sources))
    return strips


def _weights_gradient(
    p: Builder, output: Ref, terms: Ref, grad: Ref, chosen: Chosen, order: Order
) -> None:
    (ids, count, bias), fault = chosen, p.bad_index("ids")
    values = {"id": Exact(ids.unsqueeze(2)), "count": Exact(count)}
    added = p.empty((*ids.shape, 1), float32) if bias else None
    if bias:
        table, formula = Table(bias, 0, fault), LIVE + "sum(g * bias[id] if live else 0)"
        along(p, formula, [2], [added], float32, g=grad.unsqueeze(1), bias=table, **values)
    values |= {"terms": Table(terms.mT, 0, fault), "row": Exact(order.permutation.unsqueeze(2))}
    formula = LIVE + "sum(terms[row] if live else 0) + added"
    along(p, formula, [2], [output.unsqueeze(2)], float32, added=added or 0.0, **values)
