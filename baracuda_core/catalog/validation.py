"""Checks of an entry that its schema cannot make. Loading skips them, to stay quick."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from baracuda_core import catalog
from baracuda_core.base import dtypes, syntax
from baracuda_core.base.errors import RegistryError, suggestion
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.catalog import annotations
from baracuda_core.catalog.expressions import Program
from baracuda_core.catalog.op import BUILTINS, Op
from baracuda_core.catalog.reading import read_entry, read_file
from baracuda_core.ir import definitions
from baracuda_core.ir.formula import CONSTANTS, ROW_FUNCTIONS, ROW_LENGTH, statements
from baracuda_core.ir.functions import lookup

_PATTERN = r" *(\.\.\.( \w+\??)*|(\w+\?? )*(\*( \w+\??)*|\w+\??))"
_PATTERNS = re.compile(rf"{_PATTERN}|[\w ]+:{_PATTERN}(;[\w ]+:{_PATTERN})*")
_NOT_FUNCTIONS = {
    "cast",
    "promoted",
    "invalid",
    *dtypes.BY_NAME,
    *definitions.BODIES,
    *ROW_FUNCTIONS,
}
_STATICS = ("kind", "promoted", "narrow", "largest", "epsilon", "numbers")
_FOR_FORMULAS = ("row", "result", "keeps_integers_if", "rounds_operands", "exponential")
_ATTRIBUTES = {*dir(Spec), *dir(dtypes.DType), *dir(tuple), *dir(str)}
_TOTALS = ("sum", "mean", "same")


def problems_in(files: Sequence[Path]) -> tuple[int, list[str]]:
    """The number of entries, and what is wrong with them."""
    seen: dict[str, Path] = {}
    problems: list[str] = []
    ops: list[Op] = []
    for path in files:
        try:
            family = read_file(path)
        except RegistryError as error:
            problems.append(str(error))
            continue
        for name in family.ops:
            if seen.setdefault(name, path) != path:
                problems.append(f"{path}: {name}: it is also in {seen[name]}")
            try:
                op = Op(name, family.family, read_entry(path, family, name), path)
                problems += [f"{path}: {name}: {problem}" for problem in _problems(op)]
                ops.append(op)
            except RegistryError as error:
                problems.append(str(error))
    return len(seen), [*problems, *_stray_names(ops)]


def _unknown(field: str, names: Iterable[str | None], known: Collection[str]) -> Iterator[str]:
    for name in dict.fromkeys(names):
        if name is not None and name not in known:
            yield f"{field}: {name!r} is not known here{suggestion(name, known)}"


def _shared_names(op: Op) -> Iterator[tuple[Hashable, str, Iterable[str], Collection[str]]]:
    """What it may share with other ops, the field, the names in that, and those that it has."""
    for field, hook in op.hooks():
        yield hook.function, f"{field}: {hook.path}", hook.names, annotations.offered(op, field)
    for only in (tolerance.gradient_only for tolerance in op.entry.tolerances):
        yield op.family, "tolerances", [] if isinstance(only, bool) else only, op.names
    for batch in op.entry.batch:
        named = re.findall(r"\w+(?=[\w ]*:)", batch.axes)
        named += (*batch.along, *batch.at)
        named += [] if isinstance(batch.broadcasts, bool) else batch.broadcasts
        for text in filter(
            None, (batch.when, batch.core, *batch.along.values(), *batch.at.values())
        ):
            named += _read(op, "batch", text)[0]
        totals = batch.totals if isinstance(batch.totals, dict) else {op.results[0]: batch.totals}
        yield (op.family, "arguments"), "batch", named, (*op.names, *BUILTINS)
        yield (op.family, "totals"), "batch: totals", totals.values(), (*op.names, *_TOTALS)
        yield (op.family, "results"), "batch", [*totals, *filter(None, [batch.weights])], op.results


def _stray_names(ops: Sequence[Op]) -> Iterator[str]:
    """A function or a `batch` may serve several ops, so each name in it must be one of theirs."""
    known: dict[Hashable, set[str]] = defaultdict(set)
    families, names = {op.family for op in ops}, {op.name for op in ops}
    kin = [n for n in catalog.names() if n not in names and catalog.family_of(n) in families]
    for op in (*ops, *map(catalog.find, kin)):
        for shared, _, _, has in _shared_names(op):
            known[shared].update(has)
    for op in ops:
        for shared, field, named, _ in _shared_names(op):
            yield from _unknown(f"{op.path}: {op.name}: {field}", named, known[shared])


def _read(op: Op, field: str, text: str) -> tuple[list[str], list[str]]:
    """The free names of an expression, and its attributes."""
    try:
        nodes = [*ast.walk(syntax.expression(text))]
    except SyntaxError as error:
        with op.field(field):
            raise RegistryError(f"cannot read {text!r}: {error.msg}") from None
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    attributes = [node.attr for node in nodes if isinstance(node, ast.Attribute)]
    return [name.id for name in names if name.id not in bound], attributes


def _expressions(op: Op) -> Iterator[str]:
    entry = op.entry
    texts = [
        ("row", None if op.rows else entry.row),
        ("keeps_integers_if", entry.keeps_integers_if),
    ]
    for field in ("checks", "type_checks"):
        for condition, message in getattr(entry, field).items():
            texts += [(field, condition), (field, f"f{message!r}")]
    for field, text in texts:
        names, attributes = _read(op, field, text or "0")
        yield from _unknown(field, names, {*op.names, *BUILTINS, *["kind"] * ("checks" in field)})
        yield from _unknown(field, attributes, _ATTRIBUTES)


def _formula(op: Op, field: str, text: str, *offered: str) -> Iterator[str]:
    with op.field(field):
        assignments, result = statements(text)
        nodes = [n for tree in (*(v for _, v in assignments), result) for n in ast.walk(tree)]
        called = [n.func for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)]
        for function in {name.id for name in called} - _NOT_FUNCTIONS:
            if function not in catalog.names() or not catalog.find(function).formula:
                lookup(function)
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    if op.entry.row:  # a gradient may read the formula's variables
        assignments = assignments + statements(str(op.formula))[0]
        offered += ("position", "row_end", ROW_LENGTH)
    assigned = [
        n.id for target, _ in assignments for n in ast.walk(target) if isinstance(n, ast.Name)
    ]
    yield from _unknown(field, read, {*op.names, *CONSTANTS, *_STATICS, *offered, *assigned})
    if field == "formula":
        yield from _unknown("saved", op.entry.saved, [*assigned, "divisor", "average"])


def _problems(op: Op) -> Iterator[str]:
    entry = op.entry
    yield from _unknown("constants", entry.constants, (*op.dynamic, *op.results))
    yield from _unknown("kept_for", [*entry.kept_for], (*op.dynamic, *op.results))
    readers = [name.removeprefix("not ") for name in leaves([*entry.kept_for.values()])]
    yield from _unknown("kept_for", readers, op.dynamic)
    for field in (
        "mutates",
        "no_gradient",
        "stored",
        "scalar_gradients",
        "uncast",
        "from_host",
        "layout_only",
        "promotes",
        "domain",
    ):
        yield from _unknown(field, getattr(entry, field), op.dynamic)
    yield from _unknown(
        "stateful_if", [entry.stateful_if and entry.stateful_if.removeprefix("not ")], op.names
    )
    yield from _unknown("dtype_from", [entry.dtype_from], {*op.names, "output", "promoted"})
    yield from _unknown(
        "dynamic_size", [entry.dynamic_size.parameter if entry.dynamic_size else None], op.names
    )
    yield from _unknown(
        "skus: in_place", (n for sku in entry.skus for n in sku.in_place), op.dynamic
    )
    for field in () if entry.formula else _FOR_FORMULAS:
        if getattr(entry, field) not in (None, False, [], "False"):
            yield f"{field}: only a formula reads it"
    yield from _unknown("unbounded", entry.unbounded, op.names)
    if [*entry.functions] != [parameter.name for parameter in op.of_type("Function")]:
        yield "functions: it must list each parameter of the type Function, in order"
    yield from _unknown("serves", entry.serves, catalog.names())
    if not entry.reference and not entry.serves:
        yield "reference: an op needs one, to be tested against"
    if len({sku.name for sku in op.skus}) != len(op.skus):
        yield "skus: two have the same backend, planner and guarantee"
    for where in ("cpu", "a GPU"):
        served = {
            d
            for s in op.skus
            for arch in s.archs
            if (arch == "cpu") == (where == "cpu")
            for d in s.dtypes
        }
        if missing := [dtype.name for dtype in op.dtypes if dtype not in served]:
            yield f"skus: none serves {', '.join(missing)} on {where}"

    for field, hook in op.hooks():
        given, where = annotations.offered(op, field), f"{field}: {hook.path}"
        if unknown := [*_unknown(where, hook.required, given)]:
            raise RegistryError("\n".join(f"{op.path}: {op.name}: {text}" for text in unknown))
        yield from (f"{where}: {text}" for text in annotations.contradictions(hook, given))
    yield from _expressions(op)
    if entry.composite == "written:composite":
        with op.field("composite"):
            Program(entry.traits["text"], op.names)
    if entry.formula:
        yield from _formula(op, "formula", entry.formula)
    if isinstance(entry.gradient, dict):
        yield from _unknown("gradient", entry.gradient, op.dynamic)
        cotangents = [f"grad_{name}" for name in op.results]
        for text in entry.gradient.values():
            yield from _formula(op, "gradient", text, "grad", *op.results, *cotangents)
    for batch in entry.batch:
        if not _PATTERNS.fullmatch(batch.axes):
            yield f"batch: cannot read {batch.axes!r}; write it as 'x y: ... n _; z: n *'"
        axes = re.findall(r"\b[a-z]\w*\b(?![\w ]*:)", batch.axes)
        for axis in axes:
            if axes.count(axis) == 1 and (hint := suggestion(axis, axes)):
                yield f"batch: the axis {axis!r} stands only once{hint}"
    [*_shared_names(op)]  # raises for what cannot be read
