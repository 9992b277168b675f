"""moe_mlp's backward pass, by SonicMoE's method: of the rows it keeps the projections alone.

With g = grad @ down, a routing weight's gradient is the sum of g * hidden, so the down projection's
results are not needed. The epilogue that has g makes `hidden` again, for the gradient of `down`.
"""

from collections.abc import Collection
from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.moe.experts import Experts, check_frozen
from baracuda_core.families.moe.gate import Gate, halves
from baracuda_core.families.moe.groups import Routing
from baracuda_core.families.moe.mlp import LIVE, Order
from baracuda_core.families.moe.permute import Chosen, combine
from baracuda_core.families.moe.product import (
    Gathered,
    gathered,
    grouped_product,
    on_wgmma,
    row_product,
)
from baracuda_core.families.quant.weight import Weight
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import along, elementwise
from baracuda_core.schedules.product.dense import Product
from baracuda_core.schedules.product.epilogue import STRIP, Sums, epilogue_loop

GRADIENTS = "x", "gate_up", "down", "weights", "gate_up_bias", "down_bias"
_SLICE = 1536  # columns of `hidden` that are made again at a time, in whole tiles


def gradient(
    ops: Ops,
    needs: Collection[str],
    grad: Value,
    arguments: dict[str, Any],
    projections: Value,
    order: Value,
) -> dict[str, Value]:
    check_frozen(needs, gate_up=arguments["gate_up"], down=arguments["down"])
    given, wanted = dict(arguments), [name for name in GRADIENTS if name in needs]
    del given["gate_up_bias"]
    given |= {name: rows(given[name]) for name in ("ids", "weights")}
    given["x"] = rows(given["x"]) if "gate_up" in needs else None
    made = ops.moe_mlp_backward(rows(grad), projections, order, **given, needs=wanted)
    found = zip(wanted, made if len(wanted) > 1 else [made])
    return {name: value.reshape(*arguments[name].shape) for name, value in found}


def infer(
    grad: Spec, weights: Spec, needs: Collection[str], arguments: dict[str, Any]
) -> list[Spec | None]:
    gate_up, down = (Weight(name, arguments[name]).spec for name in ("gate_up", "down"))
    count, wide, depth = gate_up.shape
    x, *biases = (grad.shape[0], depth), (count, wide), (count, grad.shape[1])
    specs = [Spec(x, grad.dtype), *(_laid_like(stack, grad.dtype) for stack in (gate_up, down))]
    specs += [Spec(weights.shape, weights.dtype), *(Spec(shape, grad.dtype) for shape in biases)]
    return [spec if name in needs else None for name, spec in zip(GRADIENTS, specs)]


def _laid_like(stack: Spec, dtype: DType) -> Spec:
    _, columns, depth = stack.shape
    transposed = stack.strides[1] == 1 and stack.strides[2] != 1
    return Spec(stack.shape, dtype, (columns * depth, 1, columns) if transposed else None)


def plan(
    p: Builder, sku: Sku, x: Ref | None, arguments: dict[str, Any], outputs: list[Ref | None]
) -> None:
    """The matrices' gradients lend their memory until they are written.

    That of `gate_up` comes last, and lends to `hidden` and the shares of x. But wide experts' rows
    outweigh all else, so there that of `down` comes last, and lends to the projections' gradient.
    """
    d_x, d_gate_up, d_down, d_weights, d_gate_up_bias, d_down_bias = outputs
    if not arguments["ids"].size:
        for output in filter(None, outputs):
            p.clear(output)
        return
    steps = _Steps(p, sku, arguments)
    (_, features, inner), size = steps.down.shape, arguments["projections"].size
    late = d_down if d_gate_up and inner > features and size <= d_gate_up.size else None
    moves = late and size > late.size  # it starts in the other, and `late` takes what fits
    d_sums = None
    if d_x or d_gate_up or d_gate_up_bias:
        d_sums = steps.rows(2 * inner, d_gate_up if moves else late)

    with p.scratch():
        dy = steps.by_row(steps.grad, inner)
        hidden = steps.rows(inner, d_gate_up) if d_down and not late else None
        steps.through_gate(dy, d_sums, hidden, d_weights)
        if d_down and hidden:
            steps.outer_sums(d_down, dy, hidden)
        if d_down_bias:
            steps.outer_sums(d_down_bias.unsqueeze(2), dy, steps.weight.to(steps.grad.dtype))
    if d_x and d_sums:
        with p.scratch():
            steps.to_tokens(d_x, d_sums, steps.rows(d_x.shape[1], None if moves else d_gate_up))
    if d_gate_up_bias and d_sums:
        ones = p.ops.ones((d_sums.shape[0], 1), dtype=d_sums.dtype, device=p.device)
        steps.outer_sums(d_gate_up_bias.unsqueeze(2), (d_sums, None), ones)
    if d_gate_up and d_sums and x:
        with p.scratch():
            parts = steps.moved(d_sums, late) if late and moves else [(0, d_sums)]
            inputs = steps.by_row(x, 2 * inner)
            for first, part in parts:
                steps.outer_sums(d_gate_up.narrow(1, first, part.shape[1]).mT, inputs, part)
    if late:
        steps.down_in_slices(late)


class _Steps:
    """What the steps of one backward pass share."""

    def __init__(self, p: Builder, sku: Sku, arguments: dict[str, Any]) -> None:
        self.p, self.gate, self.grad = p, Gate.of(arguments), arguments["grad"]
        ids, dtype = arguments["ids"], self.grad.dtype
        self.gate_up, self.down = (
            Experts.of(p, sku, arguments[name], dtype) for name in ("gate_up", "down")
        )
        self.chosen = Chosen(ids, self.down.shape[0], arguments["down_bias"])
        self.order = Order.of(arguments["order"], ids)
        weights = arguments["weights"].reshape(ids.size)
        self.weight = p.ops.index_select(weights, 0, self.order.choices).unsqueeze(1)
        a, b = halves(arguments["projections"], 1)
        self.values = {"a": a, "b": b, "weight": self.weight, **self.gate.values(dtype)}

    def rows(self, width: int, lender: Ref | None = None) -> Ref:
        """A row for each choice, in the `lender`'s memory if they fit."""
        shape = self.chosen.ids.size, width
        if lender and prod(shape) <= lender.size:
            return lender.view(shape)
        return self.p.empty(shape, self.grad.dtype)

    def by_row(self, by_token: Ref, columns: int) -> Gathered:
        return gathered(self.p, by_token, self.order.tokens, self.order.groups, columns)

    def outer_sums(self, output: Ref, left: Gathered, right: Ref) -> None:
        """Each expert's sum of the outer products of its rows."""
        grouped_product(self.p, output, left[0].mT, right.mT, self.order.groups, Routing(left[1]))

    def through_gate(
        self, dy: Gathered, d_sums: Ref | None, hidden: Ref | None, d_weights: Ref | None
    ) -> None:
        """`hidden` gets each row's weight too."""
        p, values, groups, (x, sources) = self.p, self.values, self.order.groups, dy
        count, inner = values["a"].shape
        slopes = [*(halves(d_sums, 1, self.gate.interleaved) if d_sums else (None, None)), hidden]
        formula = self.gate.backward + "da, db, weight * hidden, "
        if not (d_weights or any(slopes)):
            return
        if self.down.data.size and on_wgmma(p, x.dtype):
            terms = d_weights and p.empty((ceil_div(inner, STRIP), count), float32)
            shape = 1, count, inner  # the same for every group
            outputs = [*(ref and ref.broadcast_to(shape) for ref in slopes), terms]
            values = {"g": Sums(float32), **values}
            loop = epilogue_loop(formula + "g * hidden", outputs, float32, **values)
            loop = loop._replace(shape=shape)
            for slab, some in self.down.slabs(p, x.dtype, groups):
                row_product(p, Product(x, [slab.mT], loop), some, Routing(sources))
        else:
            g, terms = self.rows(inner), d_weights and p.empty((1, count), float32)
            self.down.product(
                p, g, x, groups._replace(closes=True), Routing(sources), transposed=True
            )
            outputs = [*slopes, terms and terms.mT]
            along(p, formula + "sum(g * hidden)", [1], outputs, float32, g=g, **values)
        if d_weights and terms:
            self._to_choices(d_weights, terms)

    def _to_choices(self, d_weights: Ref, terms: Ref) -> None:
        """Adds up each row's column of `terms`, and what the bias gives."""
        p, (ids, count, bias), fault = self.p, self.chosen, self.p.bad_index("ids")
        places = Exact(self.order.permutation.unsqueeze(2))
        values = {"id": Exact(ids.unsqueeze(2)), "count": Exact(count), "row": places}
        values["terms"], formula = Table(terms.mT, 0, fault), "sum(terms[row] if live else 0)"
        if bias:  # a product with every expert's takes less than a sum for each choice
            wide = None if bias.dtype is float32 else float32
            dots = p.ops.bmm(self.grad.unsqueeze(0), bias.mT.unsqueeze(0), wide)
            values["dots"] = Table(dots.reshape(ids.shape[0], 1, count), 2, fault)
            formula += " + (dots[id] if live else 0)"
        along(p, LIVE + formula, [2], [d_weights.unsqueeze(2)], float32, **values)

    def to_tokens(self, d_x: Ref, d_sums: Ref, shares: Ref) -> None:
        self.gate_up.product(self.p, shares, d_sums, self.order.groups, Routing(), transposed=True)
        combine(self.p, d_x, shares, self.order.permutation, None, self.chosen._replace(bias=None))

    def moved(self, matrix: Ref, lender: Ref) -> list[tuple[int, Ref]]:
        """Copies of the columns that the `lender` has room for and of the rest, by their first."""
        count, width = matrix.shape
        cut = lender.size // count // STRIP * STRIP
        rooms = (0, self.rows(cut, lender)), (cut, self.rows(width - cut))
        return [(i, self.p.copy(to, matrix.narrow(1, i, to.shape[1]))) for i, to in rooms]

    def down_in_slices(self, d_down: Ref) -> None:
        """It makes `hidden` again."""
        inner, formula = d_down.shape[2], self.gate.forward + "weight * hidden"
        dy, room = self.by_row(self.grad, inner), self.rows(min(_SLICE, inner))
        for first in range(0, inner, _SLICE):
            width = min(_SLICE, inner - first)
            some = {name: self.values[name].narrow(1, first, width) for name in "ab"}
            elementwise(self.p, formula, room.narrow(1, 0, width), float32, **self.values | some)
            self.outer_sums(d_down.narrow(2, first, width), dy, room.narrow(1, 0, width))
