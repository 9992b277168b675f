"""Positions, picks and errors among nodes, as the operands and subscripts that loops have."""

from collections.abc import Sequence
from functools import lru_cache
from math import nan

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import int64
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import kept_shape
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import Alarm, Input, Operand, Position, Table
from baracuda_core.schedules.formulas import run_nodes


@lru_cache(maxsize=4096)
def _pending(results: Nodes) -> list[Node]:
    return [x for x in nodes.ordered(results) if x.op in ("position", "pick", "invalid")]


def added(operands: list[Operand], operand: Operand) -> Node:
    operands.append(operand)
    return nodes.operand(len(operands) - 1, operand.dtype)


def lowered(
    p: Builder,
    shape: Shape,
    row: Shape,
    operands: list[Operand],
    outputs: Sequence[Ref | None],
    results: Nodes,
) -> Nodes:
    """It appends to `operands`."""
    new: dict[Node, Node] = {}
    for x in _pending(results):
        args = nodes.substituted(x.args, new)
        if x.op == "position":
            new[x] = added(operands, Position(shape, *row))
        elif x.op == "invalid":
            alarm = added(operands, Alarm(p.fault(x.value, ArgumentValueError)))
            raised = nodes.node("subscript", alarm.dtype, [alarm, nodes.constant(0, int64), *args])
            terms = nodes.cast(raised, x.dtype), nodes.constant(nan, x.dtype)
            new[x] = nodes.apply("add", x.dtype, *terms)
        else:
            ref = operands[args[0].value].ref
            table = added(operands, Table(ref, row[0], p.bad_index(x.value), x.dtype))
            new[x] = nodes.node("subscript", x.dtype, [table, *args[1:3]])
            if any(ref.coincides(output) for output in outputs if output):
                # Another thread of the row may overwrite the entry before this one reads it.
                held = p.empty(kept_shape(shape, row), x.dtype)
                run_nodes(p, held.shape, (), operands, [held], (new[x],))
                new[x] = added(operands, Input(held, x.dtype))
    return nodes.substituted(results, new) if new else results


def run(
    p: Builder,
    shape: Shape,
    row: Shape,
    operands: list[Operand],
    outputs: Sequence[Ref | None],
    results: Nodes,
) -> None:
    run_nodes(p, shape, row, operands, outputs, lowered(p, shape, row, operands, outputs, results))
