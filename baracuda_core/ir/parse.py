"""Reading a formula, and settling the parts of it that depend on static values alone."""

import ast
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from baracuda_core.base import syntax
from baracuda_core.base.errors import RegistryError
from baracuda_core.ir import definitions

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_OPERATOR_FUNCTIONS = {ast.Pow: "pow", ast.Mod: "remainder", ast.FloorDiv: "floor_divide"}
Statics = tuple[tuple[str, Any], ...]


class Formula(NamedTuple):
    assignments: tuple[tuple[str, ast.expr], ...]
    results: tuple[ast.expr, ...]
    names: frozenset[str]  # the operands that it reads
    functions: frozenset[str]
    kind: str | None  # of the numbers that it was settled for


def _is_one(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value == 1


def _number(node: ast.expr) -> float | None:
    value = node.value if isinstance(node, ast.Constant) else None
    return value if isinstance(value, int | float) else None


class _Settle(ast.NodeTransformer):
    def __init__(self, known: Mapping[str, Any], bound: Mapping[str, ast.expr]) -> None:
        self.known, self.bound = dict(known), bound  # values, and a definition's arguments

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.bound:
            return self.bound[node.id]
        return ast.Constant(self.known[node.id]) if node.id in self.known else node

    def _expanded(self, name: str, arguments: list[ast.expr]) -> ast.expr:
        parameters, body = definitions.read(name)
        if len(arguments) != len(parameters):
            raise RegistryError(f"{name} takes {', '.join(parameters)}")
        options = {key: self.known.get(key, usual) for key, usual in definitions.OPTIONS.items()}
        settle = _Settle({**CONSTANTS, **options}, dict(zip(parameters, arguments)))
        expanded: ast.expr = settle.visit(body)
        return expanded

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not isinstance(node.func, ast.Name) or node.keywords:
            raise RegistryError(f"a formula calls plain functions, not {ast.unparse(node)}")
        arguments = [self.visit(argument) for argument in node.args]
        if node.func.id == "conj" and _is_one(arguments[0]):
            return ast.Constant(1)
        if node.func.id in definitions.BODIES:
            return self._expanded(node.func.id, arguments)
        if node.func.id == "promoted":
            return ast.Call(ast.Name(self.known["promoted"], ast.Load()), arguments, [])
        return ast.Call(node.func, arguments, [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left: ast.expr = self.visit(node.left)
        right = self.visit(node.right)
        if isinstance(node.op, ast.Mult) and _is_one(right):
            return left
        if isinstance(node.op, ast.Pow) and (exponent := _number(right)) is not None:
            if (base := _number(left)) is not None:
                return ast.Constant(base**exponent)
            if type(exponent) is int and exponent >= 0:
                return ast.Call(ast.Name("integer_pow", ast.Load()), [left, right], [])
        if function := _OPERATOR_FUNCTIONS.get(type(node.op)):
            return ast.Call(ast.Name(function, ast.Load()), [left, right], [])
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not) and isinstance(operand, ast.Constant):
            return ast.Constant(not operand.value)
        if isinstance(node.op, ast.USub) and (number := _number(operand)) is not None:
            return ast.Constant(-number)
        return ast.UnaryOp(node.op, operand)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        terms = [self.visit(term) for term in (node.left, *node.comparators)]
        whole = ast.Compare(terms[0], node.ops, terms[1:])
        if not any(isinstance(part, ast.Name) for part in ast.walk(whole)):
            code = compile(ast.fix_missing_locations(ast.Expression(whole)), "<formula>", "eval")
            return ast.Constant(eval(code, {"__builtins__": {}}))
        if isinstance(node.ops[0], ast.Is | ast.IsNot):  # an operand is never None
            return ast.Constant(isinstance(node.ops[0], ast.IsNot))
        pairs: list[ast.expr] = [
            ast.Compare(a, [op], [b]) for a, op, b in zip(terms, node.ops, terms[1:])
        ]
        return pairs[0] if len(pairs) == 1 else ast.BoolOp(ast.And(), pairs)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        decisive = isinstance(node.op, ast.Or)
        terms = []
        for term in map(self.visit, node.values):
            if not isinstance(term, ast.Constant):
                terms.append(term)
            elif bool(term.value) == decisive:
                return ast.Constant(decisive)
        return ast.BoolOp(node.op, terms) if terms else ast.Constant(not decisive)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test = self.visit(node.test)
        if isinstance(test, ast.Constant):
            chosen: ast.expr = self.visit(node.body if test.value else node.orelse)
            return chosen
        return ast.IfExp(test, self.visit(node.body), self.visit(node.orelse))


def _read(node: ast.expr) -> tuple[set[str], set[str]]:
    """The variables and the functions that an expression names."""
    called = [part.func for part in ast.walk(node) if isinstance(part, ast.Call)]
    names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    return {n.id for n in names if n not in called}, {n.id for n in names if n in called}


def statements(text: str) -> tuple[list[tuple[str, ast.expr]], ast.expr]:
    """The assignments and the result, as written."""
    try:
        *lines, last = syntax.statements(text.strip())
    except (SyntaxError, ValueError) as error:
        raise RegistryError(f"cannot read the formula {text!r}: {error}") from None
    assignments = []
    for line in lines:
        if not isinstance(line, ast.Assign) or not isinstance(line.targets[0], ast.Name):
            raise RegistryError(f"expected `name = expression`, not {ast.unparse(line)!r}")
        assignments.append((line.targets[0].id, line.value))
    if not isinstance(last, ast.Expr):
        raise RegistryError(f"the formula {text!r} must end with an expression")
    return assignments, last.value


@lru_cache(maxsize=4096)
def parse(text: str, statics: Statics = (), operands: tuple[str, ...] = ()) -> Formula:
    """An operand hides a constant of the same name."""
    constants = {name: value for name, value in CONSTANTS.items() if name not in operands}
    settle = _Settle({**constants, **dict(statics)}, {})
    lines, last = statements(text)
    settled = []
    for name, value in lines:
        settled.append((name, settle.visit(value)))
        settle.known.pop(name, None)
    result = settle.visit(last)

    names, functions = _read(result)
    needed: list[tuple[str, ast.expr]] = []
    for name, value in reversed(settled):
        if name in names:
            more_names, more_functions = _read(value)
            names, functions = names - {name} | more_names, functions | more_functions
            needed.insert(0, (name, value))
    results = result.elts if isinstance(result, ast.Tuple) else [result]
    kind = dict(statics).get("kind")
    return Formula(tuple(needed), tuple(results), frozenset(names), frozenset(functions), kind)


def split_statics(operands: Mapping[str, Any]) -> tuple[Statics, dict[str, Any]]:
    """None, strings and bools are compiled in. Numbers and tensors are kernel arguments."""
    statics, dynamic = [], {}
    for name, value in operands.items():
        if value is None or type(value) in (str, bool):
            statics.append((name, value))
        else:
            dynamic[name] = value
    return tuple(statics), dynamic
