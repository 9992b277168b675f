"""The backward pass of an op whose entry is a `formula`."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, float32, float64
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.map import applied, traits
from baracuda_core.families.map.traits import Arguments, Call
from baracuda_core.ir import derivative, nodes, promotion
from baracuda_core.ir.nodes import Node, Nodes


def _through_total(
    key: Any, results: Sequence[Node], grads: Sequence[Node | None]
) -> list[Node | None]:
    """The cotangents of a formula's results, of which the first and any share are summed."""
    formula, zero = traits.reader(key), nodes.constant(0, results[0].dtype)
    formula.scope["grad"] = grads[0] or zero
    if not formula.scope["weighted"]:
        return [grads[0] and formula.run("grad / count"), *grads[1:]]
    formula.scope.update(zip(("n", "mean", "dn", "dmean"), (*results[-2:], *grads[-2:])))
    each, share = formula.results(
        "g = (grad if dmean is None else grad + dmean) / n; g, (0 if dn is None else dn) - g * mean"
    )
    return [each, *grads[1:-2], share]


@lru_cache(maxsize=4096)
def _gradients(
    key: Any,
    needs: tuple[str, ...],
    results: tuple[DType, ...],
    uniform: tuple[bool, ...],
    reached: tuple[bool, ...],
    total: bool,
) -> Nodes:
    """Over the call's operands, then its results, then their cotangents."""
    op, typed, *_, compute = key
    names, first = [name for name, _ in typed], len(typed)
    wide = [dtypes.promote_types(dtype.wide, compute.real) for dtype in results]
    outputs = [nodes.operand(first + k, dtype) for k, dtype in enumerate(wide)]
    grads = [nodes.operand(first + len(wide) + k, dtype) for k, dtype in enumerate(wide)]
    arriving = [grad if on else None for grad, on in zip(grads, reached)]
    made = traits.results(key)
    # A result is read back where that is exact, in the place of all that it was made from.
    exact = {
        nodes.cast(x, x.dtype.wide): output
        for name, x, output, dtype in zip(op.results, made, outputs, results)
        if x.dtype is dtype and x.args and output.dtype is dtype.wide
        if not (op.rows and name in ("output", *traits.TOTALS))  # callers may overwrite a loss
    }
    arriving = _through_total(key, outputs, arriving) if total else arriving
    terms: list[list[Node]] = [[] for _ in needs]
    if isinstance(op.entry.gradient, dict):
        formula = traits.reader(key)
        if op.entry.row:
            formula.run(op.formula)
        scope = formula.scope | dict(zip(op.results, outputs))
        scope |= {f"grad_{name}": x for name, x in zip(op.results, arriving)}
        scope["grad"] = arriving[0] or nodes.constant(0, wide[0])
        for name, own in zip(needs, terms):
            (x,) = traits.reader(key, **scope).results(op.entry.gradient[name])
            spread = uniform[names.index(name)] and x not in nodes.uniform([x], uniform.__getitem__)
            own.append(nodes.row_sum(x) if spread else x)
        # What comes through a saved result is derived, unless the formulas read its cotangent.
        read = {*nodes.ordered(x for (x,) in terms)}
        arriving = [None, *(None if x in read else x for x in arriving[1:])]
    if any(arriving):
        sources = [nodes.operand(k := names.index(name), typed[k][1]) for name in needs]
        derived = derivative.gradients(made, arriving, sources, uniform.__getitem__)
        terms = [[*own, *filter(None, [x])] for own, x in zip(terms, derived)]
    found = [
        promotion.call("add", own, compute.real) if len(own) > 1 else own[0]
        for own in (own or [nodes.constant(0, compute)] for own in terms)
    ]
    stated = isinstance(op.entry.gradient, dict) and not op.entry.row
    return (*found,) if stated else nodes.substituted(found, exact)


def _gradient_nodes(
    call: Call, needs: Sequence[str], results: Sequence[Spec], reached: Sequence[bool]
) -> Nodes:
    likes = [Spec(shape, x.dtype) for shape, x in zip(call.shapes, results)]
    every = *call.values.values(), *likes, *likes
    uniform = tuple(applied.is_per_row(value, call.row) for value in every)
    stored = tuple(x.dtype for x in results)
    return _gradients(call.key, (*needs,), stored, uniform, (*reached,), call.rows.total)


def gradient_reads(
    op: Op, needs: Collection[str], arguments: Arguments, results: Sequence[Spec]
) -> set[str]:
    call = Call(op, arguments)
    found = _gradient_nodes(call, sorted(needs), results, [True] * len(results))
    names = *call.values, *op.results[: len(results)]
    return {names[k] for k in nodes.compacted(found)[1] if k < len(names)}


def gradient(
    ops: Ops,
    op: Op,
    needs: Collection[str],
    arguments: Arguments,
    results: Sequence[Value],
    grads: Sequence[Value | None],
) -> dict[str, Value]:
    """All that are needed, in one kernel."""
    call, names = Call(op, arguments), sorted(needs)
    summed = any(arguments[name].shape != call.shape for name in names)
    if summed and op.entry.exponential and call.common is float32:
        call = Call(op, arguments, float64)
    found: Sequence[Node] = _gradient_nodes(
        call, names, results, [grad is not None for grad in grads]
    )
    # Compiling in a factor that is 1 by default, and is 1, often leaves no kernel to run.
    ones = {p.name for p in op.of_type("Scalar") if p.default == "1" == repr(arguments[p.name])}
    known = {
        nodes.operand(k, d): nodes.constant(1, d)
        for k, (n, d) in enumerate(call.typed)
        if n in ones
    }
    found = nodes.substituted(found, known) if known else found
    shapes = call.shapes[: len(results)]  # without the saved results, if they were not kept
    values = [*call.values.values(), *map(traits.reshaped, (*results, *grads), shapes * 2)]
    likes = [call.values[name] for name in names]
    label = f"{op.name}_backward"
    made = dict(
        zip(names, applied.gradients(ops, found, values, call.shape, call.row, likes, label))
    )
    for name in made.keys() & call.rows.shapes:
        made[name] = made[name].sum_to(call.rows.shapes[name]).reshape(*arguments[name].shape)
    return made
