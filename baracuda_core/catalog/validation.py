"""Checks of an entry that its schema cannot make. Loading skips them, to stay quick."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from baracuda_core import catalog
from baracuda_core.base import dtypes, syntax
from baracuda_core.base.errors import RegistryError
from baracuda_core.base.trees import leaves
from baracuda_core.catalog.hooks import Hook
from baracuda_core.catalog.op import Op
from baracuda_core.catalog.reading import read_entry, read_file
from baracuda_core.catalog.schema import Batch
from baracuda_core.ir import definitions
from baracuda_core.ir.formula import CONSTANTS, ROW_FUNCTIONS, statements
from baracuda_core.ir.functions import lookup

_PATTERN = r" *(\.\.\.( \w+\??)*|(\w+\?? )*(\*( \w+\??)*|\w+\??))"
_PATTERNS = re.compile(rf"{_PATTERN}|[\w ]+:{_PATTERN}(;[\w ]+:{_PATTERN})*")
_NOT_FUNCTIONS = {"cast", "promoted", *dtypes.BY_NAME, *definitions.BODIES, *ROW_FUNCTIONS}
_STATICS = ("kind", "promoted", "narrow", "largest", "epsilon", "numbers")


def problems_in(files: Sequence[Path]) -> tuple[int, list[str]]:
    """The number of entries, and what is wrong with them."""
    seen: dict[str, Path] = {}
    problems: list[str] = []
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
            except RegistryError as error:
                problems.append(str(error))
    return len(seen), problems


def _unknown(field: str, names: Collection[str | None], known: Collection[str]) -> Iterator[str]:
    for name in names:
        if name is not None and name not in known:
            yield f"{field}: {name!r} is not known here"


def _hook(field: str, hook: Hook, op: Op, *offered: str) -> Iterator[str]:
    return _unknown(
        f"{field}: {hook.path}", hook.required, {*op.names, "op", "arguments", *offered}
    )


def _formula(op: Op, field: str, text: str, *offered: str) -> Iterator[str]:
    with op.field(field):
        assignments, result = statements(text)
        nodes = [n for tree in (*(v for _, v in assignments), result) for n in ast.walk(tree)]
        called = [n.func for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)]
        for function in {name.id for name in called} - _NOT_FUNCTIONS:
            if function not in catalog.names() or not catalog.find(function).formula:
                lookup(function)
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    assigned = [
        n.id for target, _ in assignments for n in ast.walk(target) if isinstance(n, ast.Name)
    ]
    yield from _unknown(field, read, {*op.names, *CONSTANTS, *_STATICS, *offered, *assigned})
    if field == "formula":
        yield from _unknown("saved", op.entry.saved, assigned)


def _problems(op: Op) -> Iterator[str]:
    entry = op.entry
    yield from _unknown("mutates", entry.mutates, op.dynamic)
    yield from _unknown("constants", entry.constants, (*op.dynamic, *op.results))
    yield from _unknown("kept_for", [*leaves([*entry.kept_for.items()])], op.dynamic)
    for field in ("no_gradient", "stored", "scalar_gradients", "uncast"):
        yield from _unknown(field, getattr(entry, field), op.dynamic)
    yield from _unknown(
        "stateful_if", [entry.stateful_if and entry.stateful_if.removeprefix("not ")], op.names
    )
    yield from _unknown("dtype_from", [entry.dtype_from], {*op.names, "output", "promoted"})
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

    if op.infer:
        yield from _hook("infer", op.infer, op)
    if entry.composite:
        yield from _hook("composite", op.composite, op, "ops")
    if entry.dynamic_size:
        yield from _unknown("dynamic_size", [entry.dynamic_size.parameter], op.names)
        yield from _hook("dynamic_size", op.count, op, "ops")
    for sku in op.skus:
        offered = ["specs"] if sku.entry.function else ["p", "ops", "sku", "outputs", *op.results]
        yield from _hook("skus", sku.hook, op, *offered)
    if entry.formula:
        yield from _formula(op, "formula", entry.formula)
    if isinstance(entry.gradient, dict):
        yield from _unknown("gradient", entry.gradient, op.dynamic)
        cotangents = [f"grad_{name}" for name in op.results]
        for text in entry.gradient.values():
            yield from _formula(op, "gradient", text, "grad", *op.results, *cotangents)
    elif entry.gradient not in (None, "composite", "derived"):
        derived = [f"grad_{name}" for name in op.results] + [
            f"{n}_spec" for n in (*op.names, *op.results, "arguments")
        ]
        offered = ["ops", "needs", "wanted", "grad", *op.results, *derived]
        yield from _hook("gradient", op.gradient, op, *offered)
        if op.saved_gradient:
            yield from _hook("saved_gradient", op.saved_gradient, op, *offered)
    for batch in entry.batch:
        yield from _batch(op, batch)


def _batch(op: Op, batch: Batch) -> Iterator[str]:
    """A family's default may name parameters that an op lacks, so names are not checked."""
    if batch.function:
        yield from _hook("batch", op.hook("batch", batch.function), op)
    if not _PATTERNS.fullmatch(batch.axes):
        yield f"batch: cannot read {batch.axes!r}; write it as 'x y: ... n _; z: n *'"
    for text in filter(None, (batch.when, batch.core, *batch.along.values(), *batch.at.values())):
        try:
            syntax.expression(text)
        except SyntaxError as error:
            yield f"batch: cannot read {text!r}: {error.msg}"
