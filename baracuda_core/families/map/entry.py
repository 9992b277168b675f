"""Ops whose registry entry is a `formula`: their inference and forward pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.map import applied, lowering, traits
from baracuda_core.families.map.traits import Arguments, Call
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import kept_shape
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
    if not op.entry.row and len(op.results) > 1:  # its integer results keep their own dtypes
        found = [x.dtype for x in traits.results(Call(op, arguments).key)]
        return [like.like(dtype if own.inexact else own) for own in found]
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
