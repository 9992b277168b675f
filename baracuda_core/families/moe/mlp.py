"""moe_mlp's forward pass. Between its two products the choices are rows in the order of their
experts. Rows of no expert come last, and no product reads or writes them. The saved
projections are the gate's and then the up projection's, even of interleaved matrices."""

from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float32, int32
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.moe.experts import Experts, checked_shape
from baracuda_core.families.moe.gate import Gate, halves
from baracuda_core.families.moe.groups import Groups, Routing
from baracuda_core.families.moe.permute import Chosen, check_choices, combine, order_choices
from baracuda_core.families.moe.product import gathered, on_wgmma, row_product
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.product.dense import Product
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop

_DECODED_ROWS = 512  # to an expert, from which decoding it first costs less than a gate's pass
LIVE = "live = id >= 0 and id < count\n"


class Order(NamedTuple):
    """The parts of the saved `order`."""

    permutation: Ref  # each choice's row, (tokens, k)
    choices: Ref  # each row's choice
    tokens: Ref  # and its token
    offsets: Ref

    @staticmethod
    def size(choices: int, experts: int) -> int:
        return 3 * choices + experts + 1

    @staticmethod
    def of(order: Ref, ids: Ref) -> "Order":
        places, choices, tokens = (order.narrow(0, i * ids.size, ids.size) for i in range(3))
        offsets = order.narrow(0, 3 * ids.size, order.size - 3 * ids.size)
        return Order(places.view(ids.shape), choices, tokens, offsets)

    @property
    def groups(self) -> Groups:
        return Groups(self.offsets.narrow(0, 1, self.offsets.size - 1), closes=False, trusted=True)


def infer(
    x: Spec,
    ids: Spec,
    weights: Spec,
    gate_up_bias: Spec | None,
    down_bias: Spec | None,
    arguments: dict[str, Any],
) -> list[Spec]:
    Gate.of(arguments).check()
    first, second = (Spec(checked_shape(n, arguments[n]), x.dtype) for n in ("gate_up", "down"))
    (count, wide, depth), (others, features, inner) = first.shape, second.shape
    if not count > 0:
        raise checks.bad_shape("gate_up", first, "have an expert")
    if not x.ndim or x.shape[-1] != depth:
        rule = f"be (..., {depth}), as 'gate_up' is (experts, outputs, inputs)"
        raise checks.bad_shape("x", x, rule)
    if others != count or 2 * inner != wide:
        rule = f"have {count} experts, with half as many inputs as 'gate_up' has outputs ({wide})"
        raise checks.bad_shape("down", second, rule)
    checks.shape((*x.shape[:-1], "k"), ids=ids)
    checks.shape(ids.shape, weights=weights)
    choices = prod(x.shape[:-1]), ids.shape[-1]
    check_choices("ids", Spec(choices, ids.dtype), Spec(choices, weights.dtype))
    checks.dtype(x.dtype, gate_up_bias=gate_up_bias, down_bias=down_bias)
    checks.shape((count, wide), gate_up_bias=gate_up_bias)
    checks.shape((count, features), down_bias=down_bias)
    return [
        Spec((*x.shape[:-1], features), x.dtype),
        Spec((ids.size, wide), x.dtype),
        Spec((Order.size(ids.size, count),), int32),
    ]


def plan(
    p: Builder,
    sku: Sku,
    x: Ref,
    ids: Ref,
    weights: Ref,
    gate_up_bias: Ref | None,
    down_bias: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    projections: Ref | None,
    order: Ref | None,
) -> None:
    gate_up, down = (Experts.of(p, sku, arguments[n], x.dtype) for n in ("gate_up", "down"))
    (count, features, inner), ids = down.shape, rows(ids)
    hidden = p.empty((ids.size, inner), x.dtype)
    ordered = Order.of(order or p.empty((Order.size(ids.size, count),), int32), ids)
    gate, results = Gate.of(arguments), [hidden, *(halves(projections, 1) if projections else ())]
    decodes = ids.size >= _DECODED_ROWS * count and not p.prefer.batch_invariant
    fuses = (gate_up.is_dense or decodes) and gate_up.data.size and on_wgmma(p, x.dtype)
    with p.scratch():
        blanks = p.empty((ids.size,), float32)  # so that each bad id has a row
        order_choices(p, ids, ordered.offsets, *ordered[:3], blanks, past_last=True)
        if fuses and hidden.size:
            _in_epilogue(p, results, rows(x), gate_up, gate_up_bias, gate, ordered)
        elif hidden.size:
            sums = projections if projections and not gate.interleaved else None
            sums = sums or p.empty((ids.size, 2 * inner), x.dtype)
            groups = ordered.groups._replace(closes=True)  # the pass reads every row
            gate_up.product(p, sums, rows(x), groups, Routing(ordered.tokens))
            results = [hidden] if sums is projections and not gate_up_bias else results
            _in_a_pass(p, results, sums, gate_up_bias, ids, gate, ordered)
    answers = p.empty((ids.size, features), x.dtype)
    down.product(p, answers, hidden, ordered.groups, Routing())
    chosen = Chosen(ids, count, down_bias)
    combine(p, rows(output), answers, ordered.permutation, rows(weights), chosen)


def _in_epilogue(
    p: Builder,
    results: list[Ref],
    x: Ref,
    gate_up: Experts,
    bias: Ref | None,
    gate: Gate,
    order: Order,
) -> None:
    """The `results` are `hidden`, and the two projections if they are saved."""
    values = {"a": Sums(float32, 0), "b": Sums(float32, 1), **gate.values(x.dtype)}
    formula = "a = a + a_bias; b = b + b_bias\n" * bool(bias) + gate.forward + "hidden, a, b"
    (x, sources), first = gathered(p, x, order.tokens, order.groups, gate_up.shape[1]), 0
    for slab, groups in gate_up.slabs(p, x.dtype, order.groups):
        count = slab.shape[0]
        if bias:
            some = bias.narrow(0, first, count).unsqueeze(1)
            values |= dict(zip(("a_bias", "b_bias"), halves(some, 2, gate.interleaved)))
        shape = count if bias else 1, *results[0].shape  # each row is one group's
        outputs = [ref.broadcast_to(shape) for ref in results]
        loop = epilogue_loop(formula, outputs, float32, **values)
        row_product(
            p, Product(x, halves(slab, 1, gate.interleaved), loop), groups, Routing(sources)
        )
        first += count


def _in_a_pass(
    p: Builder, results: list[Ref], sums: Ref, bias: Ref | None, ids: Ref, gate: Gate, order: Order
) -> None:
    values = dict(zip("ab", halves(sums, 1, gate.interleaved)), **gate.values(sums.dtype))
    formula = gate.forward + "hidden, a, b"
    if bias:
        experts = p.ops.index_select(ids.reshape(ids.size), 0, order.choices).unsqueeze(1)
        a, b = (Table(half, 0, p.bad_index("ids")) for half in halves(bias, 1, gate.interleaved))
        values |= {"a_bias": a, "b_bias": b, "id": Exact(experts), "count": Exact(bias.shape[0])}
        added = "a = a + (a_bias[id] if live else 0); b = b + (b_bias[id] if live else 0)\n"
        formula = LIVE + added + formula
    elementwise(p, formula, results, float32, **values)
