"""Ops whose registry entry is a `formula`: their inference, plan and gradient."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, float32, float64
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.map import applied, traits
from baracuda_core.families.map.traits import Arguments, Call
from baracuda_core.ir import derivative, nodes
from baracuda_core.ir.loops import kept_shape
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import seen_as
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
    like = applied.broadcast_like(traits.result_dtype(op, common), operands)
    if not op.entry.row:
        return like
    kept = kept_shape(like.shape, traits.row_axes(op, arguments, like.ndim))
    made = [Spec(like.shape, like.dtype) for _ in op.entry.outputs]
    made += (Spec(kept, common.wide) for _ in op.entry.saved)
    return made if len(made) > 1 else made[0]


def plan(p: Builder, op: Op, arguments: Arguments, outputs: list[Ref | None]) -> None:
    def add() -> None:
        call = Call(op, arguments)
        operands = [seen_as(x, dtype) for x, (_, dtype) in zip(call.values.values(), call.typed)]
        run_nodes(p, call.shape, call.row, operands, outputs, traits.results(call.key))

    like = outputs[0]
    row = traits.row_axes(op, arguments, like.ndim) if like else ()
    if like and row and row[0] == -len(row):
        for_any_count(p, like, len(row), [op, *arguments.values(), *outputs], add)
    else:
        add()


def composite(ops: Ops, op: Op, arguments: Arguments, *, saved: Sequence[Value] = ()) -> Any:
    """The results by `apply_formula`, which has every batch axis. Given the `saved` ones, it works
    out no reduction again."""
    call, outputs = Call(op, arguments), len(op.entry.outputs)
    results = traits.results(call.key)
    first = len(call.values)
    known = {
        x: nodes.operand(first + k, x.dtype) for k, x in enumerate(results[outputs:][: len(saved)])
    }
    like = Spec(call.shape, traits.result_dtype(op, call.common))
    likes = [like] * outputs + [Spec(kept_shape(call.shape, call.row), call.common.wide)] * (
        0 if saved else len(op.entry.saved)
    )
    results = nodes.substituted(results[: len(likes)], known)
    made = applied.evaluate(
        ops, results, [*call.values.values(), *saved], call.shape, call.row, likes
    )
    return made if len(op.results) > 1 else made[0]


@lru_cache(maxsize=4096)
def _gradients(
    key: Any,
    needs: tuple[str, ...],
    results: tuple[DType, ...],
    uniform: tuple[bool, ...],
    reached: tuple[bool, ...],
) -> Nodes:
    """Over the call's operands, then its results, then their cotangents."""
    op, typed, *_, compute = key
    names, first = [name for name, _ in typed], len(typed)
    wide = [dtypes.promote_types(dtype.wide, compute.real) for dtype in results]
    outputs = [nodes.operand(first + k, dtype) for k, dtype in enumerate(wide)]
    grads = [nodes.operand(first + len(wide) + k, dtype) for k, dtype in enumerate(wide)]
    if isinstance(op.entry.gradient, dict):
        scope: dict[str, Any] = dict(zip(op.results, outputs))
        scope |= {f"grad_{n}": x if on else None for n, x, on in zip(op.results, grads, reached)}
        scope["grad"] = grads[0] if reached[0] else nodes.constant(0, wide[0])
        stated = (traits.reader(key, **scope).results(op.entry.gradient[name]) for name in needs)
        found = [x for (x,) in stated]
        same = nodes.uniform(found, uniform.__getitem__)
        return tuple(
            nodes.row_sum(x) if uniform[names.index(name)] and x not in same else x
            for name, x in zip(needs, found)
        )
    made = traits.results(key)
    sources = [nodes.operand(k := names.index(name), typed[k][1]) for name in needs]
    arriving = [grad if on else None for grad, on in zip(grads, reached)]
    derived = derivative.gradients(made, arriving, sources, uniform.__getitem__)
    # A result is read back where that is exact, in the place of all that it was made from.
    exact = {
        nodes.cast(x, x.dtype.wide): output
        for x, output, dtype in zip(made, outputs, results)
        if x.dtype is dtype and x.args and output.dtype is dtype.wide
    }
    return nodes.substituted([x or nodes.constant(0, compute) for x in derived], exact)


def _gradient_nodes(
    call: Call, needs: Sequence[str], results: Sequence[Spec], reached: Sequence[bool]
) -> Nodes:
    every = *call.values.values(), *results, *results
    uniform = tuple(applied.is_per_row(value, call.row) for value in every)
    return _gradients(call.key, (*needs,), tuple(x.dtype for x in results), uniform, (*reached,))


def gradient_reads(
    op: Op, needs: Collection[str], arguments: Arguments, results: Sequence[Spec]
) -> set[str]:
    call = Call(op, arguments)
    found = _gradient_nodes(call, sorted(needs), results, [True] * len(results))
    names = *call.values, *op.results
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
    values = [*call.values.values(), *results, *grads]
    likes = [arguments[name] for name in names]
    return dict(zip(names, applied.gradients(ops, found, values, call.shape, call.row, likes)))
