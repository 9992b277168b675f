"""Formulas: Python expressions, read into nodes.

A formula is any number of lines `name = expression`, then an expression or a tuple of them. What
depends on static values alone is folded as it is read, so a branch that is not taken may name
anything.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple, NoReturn

from baracuda_core.base import dtypes, syntax
from baracuda_core.base.dtypes import DType, bool_, float32, float64, int64
from baracuda_core.base.errors import RegistryError
from baracuda_core.ir import definitions, nodes, promotion
from baracuda_core.ir.nodes import TRUE, Node, Nodes
from baracuda_core.ir.reducers import REDUCERS, Reducer

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
ROW_LENGTH = "row_length"  # the operand that `mean` and `moments` divide by
ROW_FUNCTIONS = {"sum": "Sum", "mean": "Sum", "amax": "Amax", "amin": "Amin"}
ROW_FUNCTIONS |= {
    "moments": "Moments",
    "deviations": "Moments",
    "nan_moments": "NanMoments",
    "sum_exp": "SumExp",
    "saturating_sum_exp": "SaturatingSumExp",
}
Statics = tuple[tuple[str, Any], ...]

# On static values, and the function that stands for it on nodes.
_OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (operator.mul, "mul"),
    ast.Div: (operator.truediv, "div"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"),
    ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "pow"),
    ast.USub: (operator.neg, "neg"),
    ast.Invert: (operator.invert, "bit_not"),
    ast.Not: (operator.not_, "not"),
    ast.BitAnd: (operator.and_, "bit_and"),
    ast.BitOr: (operator.or_, "bit_or"),
    ast.BitXor: (operator.xor, "bit_xor"),
    ast.LShift: (operator.lshift, "lshift"),
    ast.RShift: (operator.rshift, "rshift"),
    ast.Eq: (operator.eq, "eq"),
    ast.NotEq: (operator.ne, "ne"),
    ast.Lt: (operator.lt, "lt"),
    ast.LtE: (operator.le, "le"),
    ast.Gt: (operator.gt, "gt"),
    ast.GtE: (operator.ge, "ge"),
    ast.Is: (operator.is_, ""),
    ast.IsNot: (operator.is_not, ""),
    ast.In: (lambda item, items: item in items, ""),
    ast.NotIn: (lambda item, items: item not in items, ""),
}


class Definition(NamedTuple):
    """A function that is itself a formula."""

    text: str
    bind: Callable[..., Mapping[str, Any]]


@lru_cache(maxsize=4096)
def statements(text: str) -> tuple[list[tuple[ast.expr, ast.expr]], ast.expr]:
    """The assignments and the result, as written."""
    try:
        *lines, last = syntax.statements(text.strip())
    except (SyntaxError, ValueError) as error:
        raise RegistryError(f"cannot read the formula {text!r}: {error}") from None
    assignments = []
    for line in lines:
        if not isinstance(line, ast.Assign):
            raise RegistryError(f"expected `name = expression`, not {ast.unparse(line)!r}")
        assignments.append((line.targets[0], line.value))
    if not isinstance(last, ast.Expr):
        raise RegistryError(f"the formula {text!r} must end with an expression")
    return assignments, last.value


def reduction(reducer: Reducer, term: Node, *more: Node) -> Nodes:
    """Its fields."""
    return tuple(
        nodes.node("reduce", dtype, [term, *more], (reducer.ctype, k))
        for k, dtype in enumerate(reducer.dtypes(term.dtype))
    )


class Reader:
    """`scope` holds nodes and static values. `compute` is the type that `cast` converts to."""

    def __init__(
        self,
        scope: Mapping[str, Any],
        compute: DType,
        defined: Callable[[str], Definition | None] = lambda _: None,
    ) -> None:
        self.scope: dict[str, Any] = {**CONSTANTS, **definitions.OPTIONS, "kind": compute.kind}
        self.scope |= {"single": compute is float32, **scope}
        self.compute, self.defined = compute, defined
        self.real = float64 if compute.real is float64 else float32

    def results(self, text: str) -> Nodes:
        made = self.run(text)
        return (
            tuple(promotion.alone(x, self.real) for x in made)
            if type(made) is tuple
            else (promotion.alone(made, self.real),)
        )

    def run(self, text: str, live: Node = TRUE) -> Any:
        assignments, result = statements(text)
        for target, expression in assignments:
            try:
                value = self._value(expression, live)
            except RegistryError as error:
                value = _Unknown(str(error))
            if isinstance(target, ast.Tuple):
                self.scope.update(zip(map(ast.unparse, target.elts), value, strict=True))
            else:
                self.scope[ast.unparse(target)] = value
        return self._value(result, live)

    def _value(self, expression: ast.expr, live: Node) -> Any:
        """`live` says where the branches around the expression are taken."""
        match expression:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.scope.get(name, _Unknown(f"a formula reads {name}, which is not known"))
            case ast.Tuple(items):
                return tuple(self._value(item, live) for item in items)
            case ast.UnaryOp(op, operand):
                return self._operate(op, self._value(operand, live))
            case ast.BinOp(left, op, right):
                return self._operate(op, self._value(left, live), self._value(right, live))
            case ast.Compare(left, ops, rights):
                terms = [self._value(term, live) for term in (left, *rights)]
                tests = [self._operate(*each) for each in zip(ops, terms, terms[1:])]
                return self._logic("and", tests)
            case ast.BoolOp(op, values):
                tests, name = [], "or" if isinstance(op, ast.Or) else "and"
                for term in values:
                    tests.append(test := self._value(term, live))
                    if not isinstance(test, Node) and bool(test) == (name == "or"):
                        return bool(test)
                return self._logic(name, tests)
            case ast.IfExp(test, body, other):
                return self._choose(self._value(test, live), body, other, live)
            case ast.Subscript(table, index):
                source, at = self._value(table, live), self._value(index, live)
                if not isinstance(source, Node):
                    return source[at]
                args = source, promotion.typed(at, int64), live
                if self.scope.get("position") is nodes.POSITION:
                    end = self.scope["row_end"]
                    return nodes.node("pick", source.dtype, [*args, end], ast.unparse(index))
                return nodes.node("subscript", source.dtype, args)
            case ast.Call(ast.Name(name), given, keywords):
                named = {str(k.arg): self._value(k.value, live) for k in keywords}
                return self._call(name, [self._value(x, live) for x in given], named, live)
        raise RegistryError(f"a formula cannot hold {ast.unparse(expression)!r}")

    def _operate(self, op: ast.AST, *values: Any) -> Any:
        fold, name = _OPERATORS[type(op)]
        varies = any(isinstance(value, Node | _Unknown) for value in values)
        if not name or not varies or str in map(type, values):
            return fold(*values)
        if name == "pow" and type(values[1]) is int and values[1] >= 0:
            name = "integer_pow"
        return promotion.call(name, values, self.real)

    def _logic(self, name: str, tests: Sequence[Any]) -> Any:
        if any(not isinstance(t, Node) and bool(t) == (name == "or") for t in tests):
            return name == "or"
        varying = [nodes.cast(test, bool_) for test in tests if isinstance(test, Node)]
        if not varying:
            return name == "and"
        return reduce(lambda a, b: nodes.apply(name, bool_, a, b), varying)

    def _choose(self, test: Any, body: ast.expr, other: ast.expr, live: Node) -> Any:
        if not isinstance(test, Node):
            return self._value(body if test else other, live)
        test = nodes.cast(test, bool_)
        a = self._value(body, nodes.apply("and", bool_, live, test))
        b = self._value(other, nodes.apply("and", bool_, live, nodes.apply("not", bool_, test)))
        dtype = promotion.common([a, b], self.real)
        return nodes.where(test, promotion.typed(a, dtype), promotion.typed(b, dtype))

    def _call(self, name: str, given: list[Any], named: dict[str, Any], live: Node) -> Any:
        if name in ("cast", "promoted") or name in dtypes.BY_NAME:
            target = self.scope["promoted"] if name == "promoted" else name
            (value,) = given
            return promotion.typed(value, dtypes.BY_NAME.get(target, self.compute))
        if name == "invalid":
            return nodes.node("invalid", self.real, [live], *given)
        if name in ROW_FUNCTIONS:
            return self._reduce(name, *given)
        if name in definitions.BODIES:
            parameters, text = definitions.BODIES[name]
            arguments = dict(zip(parameters.split(), given, strict=True)) | named
        elif found := self.defined(name):
            text, arguments = found.text, dict(found.bind(*given, **named))
        else:
            return promotion.call(name, given, self.real)
        inherited = {key: self.scope.get(key) for key in (*definitions.OPTIONS, *_INHERITED)}
        numbers = [self.scope[name] for name in self.scope.get("numbers", ())]
        inherited["numbers"] = [name for name, x in arguments.items() if x in numbers]
        return Reader(inherited | arguments, self.compute, self.defined).run(text, live)

    def _reduce(self, name: str, term: Any) -> Any:
        reducer, term = REDUCERS[ROW_FUNCTIONS[name]], promotion.alone(term, self.real)
        term = nodes.cast(term, int64 if term.dtype is bool_ else term.dtype.wide)
        length = self.scope.get(ROW_LENGTH)
        if not isinstance(length, Node):
            raise RegistryError(f"{name} needs a `row` to run along")
        if name in ("moments", "deviations"):  # their derivative reads the length too
            _, mean, m2 = reduction(reducer, term, length)
            return mean, promotion.call("div", [m2, length], self.real) if name == "moments" else m2
        fields = reduction(reducer, term)
        if name == "mean":
            return promotion.call("div", [fields[0], length], self.real)
        return fields if len(fields) > 1 else fields[0]


_INHERITED = ("promoted", "largest", "epsilon", ROW_LENGTH)


class _Unknown:
    """What could not be worked out. It is an error only if a result depends on it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def _refuse(self, *_: Any) -> NoReturn:
        raise RegistryError(self.reason)

    __bool__ = __iter__ = __getitem__ = __repr__ = _refuse


def split_statics(operands: Mapping[str, Any]) -> tuple[Statics, dict[str, Any]]:
    """None, strings and bools are compiled in. Numbers and tensors are kernel arguments."""
    statics, dynamic = [], {}
    for name, value in operands.items():
        if value is None or type(value) in (str, bool):
            statics.append((name, value))
        else:
            dynamic[name] = value
    return tuple(statics), dynamic


Typed = tuple[tuple[str, DType], ...]


def scope_of(operands: Typed, statics: Statics = ()) -> dict[str, Any]:
    return dict(statics) | {name: nodes.operand(k, d) for k, (name, d) in enumerate(operands)}


@lru_cache(maxsize=4096)
def read(text: str, operands: Typed, compute: DType, statics: Statics = ()) -> Nodes:
    """The results, over operands that are numbered in order."""
    return Reader(scope_of(operands, statics), compute).results(text)
