"""A method as a list of statements, any run of which can be outlined into a function.

Statements are in A-normal form, so `x + self.attn(self.norm(x))` is three of them.
"""

import ast
import copy
import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from inspect import CO_COROUTINE, CO_GENERATOR
from types import CellType, CodeType, FunctionType
from typing import Any

from baracuda_core.base import syntax

_TEMPORARY = "_baracuda_"
_HOISTED = ast.Call, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Attribute
# These evaluate all of their children, once and in order.
_STRICT = *_HOISTED, ast.Tuple, ast.List, ast.Starred, ast.keyword, ast.Slice
_INTROSPECTS = {"locals", "vars", "eval", "exec"}
Span = tuple[int, int]


def _names(nodes: Iterable[ast.AST], *uses: type) -> set[str]:
    every = (node for root in nodes for node in ast.walk(root))
    return {node.id for node in every if isinstance(node, ast.Name) and isinstance(node.ctx, uses)}


def _holds(root: ast.AST, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(root))


def _reads(statement: ast.stmt) -> set[str]:
    updated = (node.target for node in ast.walk(statement) if isinstance(node, ast.AugAssign))
    return _names([statement], ast.Load, ast.Del) | _names(updated, ast.Store)


def _assigned(statements: Iterable[ast.stmt]) -> set[str]:
    """On every path through them."""
    names: set[str] = set()
    for each in statements:
        if isinstance(each, ast.Assign):
            names |= _names(each.targets, ast.Store)
        elif isinstance(each, ast.If):
            names |= _assigned(each.body) & _assigned(each.orelse)
        names -= _names([each], ast.Del)
    return names


def _live(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that may be read before they are assigned."""
    names: set[str] = set()
    for each in reversed(statements):
        if isinstance(each, ast.If):
            reads = _names([each.test], ast.Load) | _live(each.body) | _live(each.orelse)
        elif isinstance(each, ast.For):
            inner = _live(each.body) - _names([each.target], ast.Store)
            reads = _names([each.iter], ast.Load) | inner | _live(each.orelse)
        else:
            reads = _reads(each)
        names = names - _assigned([each]) | reads
    return names


def _parsed(source: str, at: ast.AST) -> Any:
    statement = syntax.statements(source)[0]
    for node in ast.walk(statement):
        ast.copy_location(node, at)
    return statement


def _listed(names: Iterable[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _flattened(body: list[ast.stmt]) -> list[ast.stmt]:
    made: list[ast.stmt] = []

    def hoisted(node: Any, stays: bool) -> Any:
        if not isinstance(node, _STRICT):
            return node
        for field, child in ast.iter_fields(node):
            is_path = isinstance(child, ast.Attribute) and field in ("func", "value")
            is_path &= isinstance(node, ast.Call | ast.Attribute)
            if isinstance(child, list):
                child[:] = [hoisted(item, False) for item in child]
            else:
                setattr(node, field, hoisted(child, is_path or _is_super(child)))
        if stays or not isinstance(node, _HOISTED):
            return node
        name = f"{_TEMPORARY}{len(made)}"
        made.append(assignment := _parsed(f"{name} = None", node))
        assignment.value = node
        return _parsed(name, node).value

    for each in body:
        if isinstance(each, ast.AnnAssign) and each.value:
            each = ast.copy_location(ast.Assign([each.target], each.value), each)
        if isinstance(each, ast.Assign | ast.Return) and _is_strict(each.value):
            each.value = hoisted(each.value, True)
        made.append(each)
    return made


def _is_super(node: Any) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == "super"


def _is_strict(node: Any) -> bool:
    """Hoisting would move a later call ahead of one that is left in its place."""
    if isinstance(node, _STRICT):
        return all(map(_is_strict, ast.iter_child_nodes(node)))
    return not node or not _holds(node, ast.Call, ast.NamedExpr)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


@lru_cache(maxsize=8)
def _compiled(source: str, filename: str) -> tuple[ast.Module, set[CodeType]]:
    tree = ast.Module(syntax.statements(source), [])
    return tree, {*_codes(compile(tree, filename, "exec", dont_inherit=True))}


def _definition(function: FunctionType) -> Any:
    """None unless the source is at hand, and still compiles to the function's code."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        tree, codes = _compiled(source, code.co_filename)
    except SyntaxError:
        return None
    node: Any
    for node in ast.walk(tree) if code in codes else ():
        is_named = isinstance(node, ast.FunctionDef) and node.name == code.co_name
        if is_named and [*node.decorator_list, node][0].lineno == code.co_firstlineno:
            return copy.deepcopy(node)
    return None


class Method:
    def __init__(self, function: FunctionType, definition: ast.FunctionDef) -> None:
        self.function, self.arguments, code = function, definition.args, function.__code__
        self.statements, self.receiver = _flattened(definition.body), code.co_varnames[0]
        parameters = {node.arg for node in ast.walk(self.arguments) if isinstance(node, ast.arg)}
        self.locals = {*code.co_varnames, *code.co_cellvars, *_names(self.statements, ast.Store)}
        self.bound = [parameters]  # before each statement
        for each in self.statements:
            self.bound.append(self.bound[-1] - _names([each], ast.Del) | _assigned([each]))
        self.outlined = cache(self._outlined)

    def can_outline(self, position: int) -> bool:
        each, (inputs, _) = self.statements[position], self._interface((position, position + 1))
        if isinstance(each, ast.If | ast.For):
            is_simple = not _holds(each, ast.Return, ast.Del)
        else:
            is_simple = isinstance(each, ast.Assign | ast.AugAssign | ast.Return)
        return is_simple and not _holds(each, ast.Lambda) and {*inputs} <= self.bound[position]

    def fits(self, spans: Iterable[Span]) -> bool:
        positions = [position for span in spans for position in range(*span)]
        return max(positions) < len(self.statements) and all(map(self.can_outline, positions))

    def returns(self, span: Span) -> bool:
        return isinstance(self.statements[span[1] - 1], ast.Return)

    def _interface(self, span: Span) -> tuple[list[str], list[str]]:
        inside, after = self.statements[slice(*span)], self.statements[span[1] :]
        later = _live(after) | {*self.function.__code__.co_cellvars}
        outputs = set() if self.returns(span) else _names(inside, ast.Store) & later
        inputs = (_live(inside) | outputs - _assigned(inside)) & self.locals
        return [self.receiver, *sorted(inputs - {self.receiver})], sorted(outputs)

    def _outlined(self, span: Span) -> tuple[FunctionType, list[str], list[str]]:
        """With the names of its parameters, and of its results unless it returns the method's."""
        (inputs, outputs), body = self._interface(span), self.statements[slice(*span)]
        result = _parsed(f"return ({_listed(outputs)})", body[-1])
        arguments = _parsed(f"def _({_listed(inputs)}): pass", body[0]).args
        return self._function(arguments, [*_freeing(body), result], {}), inputs, outputs

    def rewritten(self, spans: Sequence[Span], wrap: Callable[[Any], Any]) -> FunctionType:
        """The method, with a call of `wrap(function)` in the place of each outlined span."""
        body, called = [*self.statements], {}
        for span in reversed(spans):
            function, inputs, outputs = self.outlined(span)
            called[name := f"region{_TEMPORARY}{span[0]}"] = wrap(function)
            target = "return" if self.returns(span) else f"[{_listed(outputs)}] ="
            body[slice(*span)] = [_parsed(f"{target} {name}({_listed(inputs)})", body[span[0]])]
        made = self._function(self.arguments, _freeing(body), called)
        made.__defaults__ = self.function.__defaults__
        made.__kwdefaults__ = self.function.__kwdefaults__
        return made

    def _function(self, arguments: Any, body: list[ast.stmt], free: dict[str, Any]) -> FunctionType:
        """In the method's scope: its globals, its cells, and its class, which mangles names."""
        code = self.function.__code__
        cells = dict(zip(code.co_freevars, self.function.__closure__ or ()))
        cells.update((name, CellType(value)) for name, value in free.items())
        owner = ["_", *code.co_qualname.split(".")][-2].strip("<>")
        source = f"def _({_listed(cells)}):\n class {owner}:\n  def {code.co_name}(): pass"
        scope = _parsed(source, body[0])
        definition = scope.body[0].body[0]
        definition.args, definition.body = arguments, body
        compiled = compile(ast.Module([scope], []), code.co_filename, "exec", dont_inherit=True)
        made = next(each for each in _codes(compiled) if each.co_name == code.co_name)
        closure = tuple(cells[name] for name in made.co_freevars)
        return FunctionType(made, self.function.__globals__, None, None, closure)


def _freeing(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    """A temporary has one reader, and lives no longer than the expression that it was."""
    made: list[ast.stmt] = []
    for each in body:
        used = sorted(name for name in _reads(each) if name.startswith(_TEMPORARY))
        made += [each, _parsed(f"del {_listed(used)}", each)] if used else [each]
    return made


@cache
def method_of(function: FunctionType) -> Method | None:
    code = function.__code__
    if code.co_flags & (CO_GENERATOR | CO_COROUTINE) or _INTROSPECTS & {*code.co_names}:
        return None
    definition = _definition(function) if code.co_argcount else None
    if not definition or _holds(definition, ast.Global, ast.Nonlocal):
        return None
    return Method(function, definition)
