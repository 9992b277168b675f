"""A formula evaluated on whole arrays."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from baracuda_core.base.dtypes import BY_NAME, DType
from baracuda_core.ir.functions import cast, lookup
from baracuda_core.ir.parse import Formula

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
}


def evaluate(formula: Formula, operands: Mapping[str, Any], compute: DType) -> list[Any]:
    values = dict(operands)

    # `live` marks where C++ would evaluate the node: a subscript faults only there.
    def visit(node: ast.expr, live: Callable[[], Any]) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return values[name]
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](visit(operand, live))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](visit(left, live), visit(right, live))
            case ast.BoolOp(op, terms):
                first = isinstance(op, ast.And)
                return reduce(_OPERATORS[type(op)], (visit(t, live) for t in terms), first)
            case ast.IfExp(test, body, orelse):
                holds = np.asarray(visit(test, live), bool)
                chosen = visit(body, lambda: live() & holds)
                other = visit(orelse, lambda: live() & ~holds)
                both = np.where(holds, chosen, other)
                # Between two literals NumPy gives float64, which would widen all that follows.
                literal = {type(chosen), type(other)} in ({float}, {float, int})
                return cast(both, compute.real) if literal and compute.inexact else both
            case ast.Call(ast.Name(name), [value]) if name == "cast" or name in BY_NAME:
                return cast(visit(value, live), BY_NAME.get(name, compute))
            case ast.Call(ast.Name(name), arguments):
                return lookup(name)[1](*(visit(argument, live) for argument in arguments))
            case ast.Subscript(table, index):
                return visit(table, live)(visit(index, live), live())
        raise AssertionError(ast.dump(node))

    for name, value in formula.assignments:
        values[name] = visit(value, lambda: True)
    results = [visit(result, lambda: True) for result in formula.results]
    values.clear()  # `visit` is a reference cycle, which would hold them until the collector runs
    return results
