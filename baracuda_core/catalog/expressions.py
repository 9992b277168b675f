"""The expressions of op files and of composites. They look like Python, but reach only ops."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from baracuda_core import catalog
from baracuda_core.base import dtypes, syntax
from baracuda_core.base.errors import ArgumentValueError, RegistryError, require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog import limits

CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan, **dtypes.BY_NAME}
_SIZE_FUNCTIONS: dict[str, Callable[..., Any]] = {"ceil_div": ceil_div, "min": min, "max": max}
_SIZE_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
# On numbers, and the op that stands for it on tensors.
_OPERATORS: dict[type[ast.AST], tuple[Callable[[Any, Any], Any], str]] = {
    ast.Add: (operator.add, "add"),
    ast.Sub: (operator.sub, "sub"),
    ast.Mult: (operator.mul, "mul"),
    ast.Div: (operator.truediv, "div"),
    ast.FloorDiv: (operator.floordiv, "floor_divide"),
    ast.Mod: (operator.mod, "remainder"),
    ast.Pow: (operator.pow, "pow"),
    ast.MatMult: (operator.matmul, "matmul"),
    ast.Is: (operator.is_, ""),
    ast.IsNot: (operator.is_not, ""),
    ast.Eq: (operator.eq, "eq"),
    ast.NotEq: (operator.ne, "ne"),
    ast.Lt: (operator.lt, "lt"),
    ast.LtE: (operator.le, "le"),
    ast.Gt: (operator.gt, "gt"),
    ast.GtE: (operator.ge, "ge"),
}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_VARIES = object()


def statements(text: str, written: str | None = None) -> list[ast.stmt]:
    """`written` is the part of `text` that the user wrote."""
    try:
        found = syntax.statements(text.strip())
        nodes = [node for line in found for node in ast.walk(line) if isinstance(node, ast.expr)]
        most = limits.EXPRESSION_NODES
        require(len(nodes) <= most, f"it has more than {most:,} names, numbers and operations")
        for node in nodes:
            if isinstance(node, ast.Constant):
                limits.require_small(node.value)
    except (SyntaxError, ValueError) as error:
        reason = getattr(error, "msg", error)
        raise RegistryError(f"cannot read {syntax.quoted(written or text)}: {reason}") from None
    return found


def items(text: str) -> list[ast.expr]:
    """Expressions with commas between them."""
    match statements(" ".join(text.split())):
        case [ast.Expr(ast.Tuple(found))]:
            return found
        case [ast.Expr(one)]:
            return [one]
    raise RegistryError(f"cannot read {syntax.quoted(text)}; write expressions, with commas")


def _require_known(name: str, known: Collection[str]) -> None:
    if name not in known:
        usable = ", ".join(sorted(set(known) - CONSTANTS.keys()))
        raise RegistryError(f"{name!r} is not known here; use {usable}")


def checked_size(node: ast.expr, known: Collection[str]) -> ast.expr:
    parts: list[ast.expr] = []
    match node:
        case ast.Constant(int()):
            pass
        case ast.Name(name):
            _require_known(name, known)
        case ast.UnaryOp(ast.USub(), operand):
            parts = [operand]
        case ast.BinOp(left, op, right) if isinstance(op, _SIZE_OPERATORS):
            parts = [left, right]
        case ast.Call(ast.Name(name), [left, right], []) if name in _SIZE_FUNCTIONS:
            parts = [left, right]
        case _:
            raise RegistryError(
                f"{ast.unparse(node)!r} is no size; use ints, names, + - * // %, "
                "and ceil_div, min or max of two sizes"
            )
    for part in parts:
        checked_size(part, known)
    return node


def _check(node: ast.expr, known: Collection[str]) -> None:
    parts: list[ast.expr] = []
    match node:
        case ast.Constant():
            pass
        case ast.Name(name):
            _require_known(name, known)
        case ast.Tuple(found) | ast.List(found):
            parts = found
        case ast.UnaryOp(ast.USub(), operand):
            parts = [operand]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            parts = [left, right]
        case ast.IfExp(test, body, other):
            parts = [test, body, other]
        case ast.Call(ast.Name(name), given, keywords) if all(k.arg for k in keywords):
            try:
                catalog.public(name, catalog.find_built_in)
            except ArgumentValueError as error:
                raise RegistryError(str(error)) from None
            if any(keyword.arg == "out" for keyword in keywords):
                raise RegistryError(f"{name}: call it without out=")
            parts = [*given, *(keyword.value for keyword in keywords)]
        case _:
            raise RegistryError(
                f"{ast.unparse(node)!r} is not allowed; use operators, and Baracuda's ops by "
                "their bare names, as in sum(x * x, -1)"
            )
    for part in parts:
        _check(part, known)


def _targets(line: ast.stmt) -> list[str]:
    match line:
        case ast.Assign([ast.Name(name)]):
            return [name]
        case ast.Assign([ast.Tuple(names)]) if all(isinstance(n, ast.Name) for n in names):
            return [ast.unparse(name) for name in names]
    raise RegistryError(f"expected `name = expression`, not {ast.unparse(line)!r}")


def _constant(node: ast.expr, constants: dict[str, Any]) -> Any:
    """Its value, or _VARIES. What no argument changes is thus refused as the file is read."""
    if isinstance(node, ast.Name):
        return constants.get(node.id, _VARIES)
    parts = [k.value if isinstance(k, ast.keyword) else k for k in ast.iter_child_nodes(node)]
    known = {part: _constant(part, constants) for part in parts if isinstance(part, ast.expr)}
    if not isinstance(node, ast.Call) and all(value is not _VARIES for value in known.values()):
        with suppress(TypeError, ArithmeticError):  # in a branch that may never be taken
            return _one_step(node, known.__getitem__, constants, None)
    return _VARIES


class Program:
    """Assignments, then the results."""

    def __init__(self, text: str, names: Collection[str]) -> None:
        *lines, last = statements(text) or [ast.Pass()]
        if not isinstance(last, ast.Expr):
            raise RegistryError("it must end with an expression")
        known, self.result = {*names, *CONSTANTS}, last.value
        self.assignments: list[tuple[list[str], ast.expr]] = []
        constants = {name: value for name, value in CONSTANTS.items() if name not in names}
        for line in lines:
            targets = _targets(line)
            assert isinstance(line, ast.Assign)
            _check(line.value, known)
            known.update(targets)
            value = _constant(line.value, constants)
            constants.update(dict.fromkeys(targets, value if len(targets) == 1 else _VARIES))
            self.assignments.append((targets, line.value))
        _check(self.result, known)
        _constant(self.result, constants)

    def __call__(
        self, values: Mapping[str, Any], ops: Ops | None = None, most: int = limits.ELEMENTS
    ) -> Any:
        scope = {**CONSTANTS, **values}
        for names, node in self.assignments:
            value = evaluate(node, scope, ops, most)
            scope.update(zip(names, value if len(names) > 1 else [value], strict=True))
        return evaluate(self.result, scope, ops, most)


def evaluate(
    node: ast.expr, scope: Mapping[str, Any], ops: Ops | None = None, most: int = limits.ELEMENTS
) -> Any:
    """Without `ops`, of a size. No tensor that is made may have more than `most` elements."""

    def value(part: ast.expr) -> Any:
        made = _one_step(part, value, scope, ops)
        if isinstance(part, ast.Call | ast.BinOp | ast.Compare):
            for shape in (tensor.shape for tensor in leaves(made) if isinstance(tensor, Value)):
                if limits.extent(shape) > most:
                    raise ValueError(f"it makes a tensor {shape}, of more than {most:,} elements")
        return made

    return value(node)


def _on_numbers(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A result past the limits is refused, not computed."""
    text = isinstance(a, str | bytes) or isinstance(b, str | bytes)
    if text and function in (operator.add, operator.mul, operator.mod):
        raise TypeError("there is no arithmetic on strings")
    if function is operator.pow and isinstance(a, int) and isinstance(b, int) and b > 0:
        limits.require_bits((a.bit_length() - 1) * b)
    if function is operator.mul:
        for items, count in ((a, b), (b, a)):
            if isinstance(items, list | tuple) and isinstance(count, int):
                limits.require_items(len(items) * count)
    return limits.require_small(function(a, b))


def _one_step(
    node: ast.expr, value: Callable[[ast.expr], Any], scope: Mapping[str, Any], ops: Any
) -> Any:
    """`value` evaluates the node's parts."""
    match node:
        case ast.Name(name):
            return scope[name]
        case ast.Tuple(found) | ast.List(found):
            return limits.require_small([value(item) for item in found])
        case ast.UnaryOp(_, operand):
            return -value(operand)
        case ast.IfExp(test, body, other):
            if isinstance(condition := value(test), Value):
                raise ValueError("`if` takes no tensor; use where(condition, a, b)")
            return value(body if condition else other)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            (on_numbers, name), a, b = _OPERATORS[type(op)], value(left), value(right)
            if not name or not (isinstance(a, Value) or isinstance(b, Value)):
                return _on_numbers(on_numbers, a, b)
            if not isinstance(a, Value) and name in _MIRRORED:
                name, a, b = _MIRRORED[name], b, a
            return getattr(ops, name)(a, b)
        case ast.Call(ast.Name(name), given, keywords):
            function = _SIZE_FUNCTIONS[name] if ops is None else getattr(ops, name)
            named = {str(k.arg): value(k.value) for k in keywords}
            if ops is not None and "device" in catalog.find(name).names:
                named["device"] = max(
                    x.device for x in leaves([*scope.values()]) if isinstance(x, Value)
                )
            return function(*map(value, given), **named)
    return ast.literal_eval(node)
