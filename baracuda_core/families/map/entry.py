"""Ops whose registry entry is a `formula`: their inference, plan and gradient."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, float32, float64
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.map import applied, lowering, traits
from baracuda_core.families.map.traits import Arguments, Call
from baracuda_core.ir import derivative, nodes, promotion
from baracuda_core.ir.formula import scope_of
from baracuda_core.ir.loops import kept_shape
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import Input
from baracuda_core.schedules.formulas import run_nodes
from baracuda_core.schedules.row_counts import for_any_count


def infer(op: Op, arguments: Arguments) -> Any:
    operands = {name: arguments[name] for name in op.operands}
    if not any(isinstance(operand, Spec) for operand in operands.values()):
        raise ArgumentTypeError(f"'{op.operands[0]}' must be a tensor if no other operand is")
    common = traits.common_dtype(op, arguments)
    op.check(arguments, common.kind)
    for name in op.dynamic:
        scalar = None if name in operands else arguments[name]
        if scalar and not dtypes.can_cast(
            scalar.dtype, dtypes.int64 if common == "bool" else common
        ):
            raise ArgumentTypeError(
                f"'{name}' is {scalar.dtype.kind}, but the tensors are {common}"
            )
    dtype = traits.result_dtype(op, common)
    if op.rows:
        specs = {name: Spec.copied(x) for name, x in operands.items() if isinstance(x, Spec)}
        call = Call(op, {**arguments, **specs})  # inference takes no views
        made = _likes(call)
        if not call.rows.total and call.rows.reduced is not None:
            made[0] = Spec(call.rows.reduced, dtype)
        elif not call.rows.total and not call.row:
            made[0] = applied.broadcast_like(dtype, call.values)
        return _returned(op, made)
    like = applied.broadcast_like(dtype, operands)
    if not op.entry.row:
        return like
    kept = kept_shape(like.shape, traits.rows_of(op, arguments).from_end(like.ndim))
    made = [Spec(like.shape, dtype) for _ in op.entry.outputs]
    return _returned(op, made + [Spec(kept, common.wide) for _ in op.entry.saved])


def _returned(op: Op, made: list[Any]) -> Any:
    return made + [None] * (len(op.results) - len(made)) if len(op.results) > 1 else made[0]


def _likes(call: Call) -> list[Spec]:
    outputs = len(call.op.entry.outputs)
    saved = [x.dtype for x in traits.results(call.key)[outputs:]]
    found = [traits.result_dtype(call.op, call.common)] * outputs + saved + [call.compute.real]
    return [*map(Spec, call.shapes, found)]


def plan(p: Builder, op: Op, arguments: Arguments, outputs: list[Ref | None]) -> None:
    like = outputs[0]
    row = traits.rows_of(op, arguments).from_end(like.ndim) if like and not op.rows else ()
    add = partial(_add_loops, p, op, arguments, outputs)
    if like and row and row[0] == -len(row):
        for_any_count(p, like, len(row), [op, *arguments.values(), *outputs], add)
    else:
        add()


def _add_loops(p: Builder, op: Op, arguments: Arguments, outputs: list[Ref | None]) -> None:
    call = Call(op, arguments)
    shape, row, operands = call.shape, call.row, call.operands
    targets = [*map(traits.reshaped, outputs, call.shapes)]
    results = lowering.lowered(p, shape, row, operands, targets, traits.results(call.key))
    if call.rows.reduced is not None and not any(nodes.passes(results).values()):
        shape, row = kept_shape(shape, row), ()  # it only picks
    if not call.rows.total:
        run_nodes(p, shape, row, operands, targets, results)
        return
    weighted, each, term = call.rows.weighted, kept_shape(shape, row), results[0]
    own = len(results) - weighted
    if row:
        terms = p.empty(each, term.dtype)
        run_nodes(p, shape, row, operands, [terms, *targets[1:own]], results[:own])
        term = lowering.added(operands, Input(terms, term.dtype))
    divisor = nodes.row_sum(results[-1]) if weighted else call.count
    mean = nodes.apply("div", term.dtype, nodes.row_sum(term), nodes.cast(divisor, term.dtype))
    totals = [ref and ref.reshape(*(1 for _ in each)) for ref in (targets[0], *targets[own:])]
    run_nodes(p, each, (*range(-len(each) or -1, 0),), operands, totals, (mean, divisor, mean))


def plan_with_gradients(
    p: Builder,
    op: Op,
    arguments: Arguments,
    output: Ref,
    grad: Ref | None,
    gradients: Mapping[str, Ref | None],
) -> None:
    """Both passes as one loop, for a planner that has the cotangent beforehand."""
    call, wanted = Call(op, arguments), {name: ref for name, ref in gradients.items() if ref}
    operands, result, scope = call.operands, traits.results(call.key)[0], scope_of(call.typed)
    arriving = lowering.added(operands, Input(grad, result.dtype)) if grad else None
    values, sources = [*call.values.values(), grad], [scope[name] for name in wanted]
    derived = derivative.gradients(
        [result], [arriving], sources, lambda k: applied.is_per_row(values[k], call.row)
    )
    results = result, *(x or nodes.constant(0, call.compute) for x in derived)
    shapes = (((1,) * len(call.shape) + call.values[n].shape)[-len(call.shape) :] for n in wanted)
    targets = [output, *map(traits.reshaped, wanted.values(), shapes)]
    lowering.run(p, call.shape, call.row, operands, targets, results)


def composite(ops: Ops, op: Op, arguments: Arguments, *, saved: Sequence[Value] = ()) -> Any:
    """The results by `apply_formula`, which has every batch axis. Given the `saved` ones, it works
    out no reduction again."""
    call, outputs = Call(op, arguments), len(op.entry.outputs)
    results, likes, rows = traits.results(call.key), _likes(call), call.rows
    own, first = results[outputs : len(results) - rows.weighted], len(call.values)
    known = {x: nodes.operand(first + k, x.dtype) for k, x in enumerate(own[: len(saved)])}
    dtype = likes[0].dtype
    if rows.total:
        likes[0] = Spec((), dtype.wide)
    values = [*call.values.values(), *saved]
    results = nodes.substituted(results, known)
    made: list[Any] = applied.evaluate(
        ops, results, values, call.shape, call.row, likes[: len(results)]
    )
    if rows.total:
        divisor = made[-1] if rows.weighted else rows.over
        mean = ops.map("total / n", dtype.wide, total=made[0], n=divisor)
        made = [mean.to(dtype), *made[1:], *[mean] * rows.weighted]
    elif rows.reduced is not None:
        made[0] = made[0].reshape(*rows.reduced)
    return _returned(op, made)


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
        if not (total and name in ("output", *traits.TOTALS))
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
    values = [*call.values.values(), *map(traits.reshaped, (*results, *grads), call.shapes * 2)]
    likes = [call.values[name] for name in names]
    made = dict(zip(names, applied.gradients(ops, found, values, call.shape, call.row, likes)))
    for name in made.keys() & call.rows.shapes:
        made[name] = made[name].sum_to(call.rows.shapes[name]).reshape(*arguments[name].shape)
    return made
