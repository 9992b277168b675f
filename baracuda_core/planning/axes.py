"""An entry's `batch` field, matched against a call: the axes along which the op works piecewise.

Only arguments are described. Where an axis goes in the results is found by inference, from a call
in which it has another length.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from baracuda_core.base.errors import BaracudaError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import BUILTINS, Op, evaluated
from baracuda_core.planning.flat import Flat, flatten, map_tree
from baracuda_core.planning.inference import Inferred

if TYPE_CHECKING:
    from baracuda_core.catalog.schema import Batch

LEADING = "..."
_TOTALS = {"sum": "sum", "mean": "mean", "batchmean": "mean", "same": "same"}
Arguments = dict[str, Any]


class Part(NamedTuple):
    """A tensor, or a shape given as ints. An optional axis that it lacks stands here as a 1."""

    name: str
    value: Spec | Shape
    shape: Shape
    labels: tuple[str | None, ...]
    absent: tuple[int, ...]
    leading: int | None  # how many axes `...` stands for, if its pattern has that


class _Scope(dict[str, Any]):
    """A family's default may name a parameter that some of its ops lack."""

    def __missing__(self, name: str) -> Any:
        return BUILTINS.get(name)


@cache
def patterns(op: Op, text: str) -> dict[str, str]:
    if ":" not in text:
        return {p.name: text for p in op.of_type("Tensor", "Tensors", "Operand", "Operands")}
    clauses = (clause.split(":") for clause in text.split(";"))
    return {name: pattern for names, pattern in clauses for name in names.split()}


def _matched(name: str, value: Any, pattern: str, known: dict[str, bool], right: bool) -> Any:
    """A Part, or None. `known` says of each label whether the first tensor to name it had it."""
    given, tokens = tuple(value.shape if isinstance(value, Spec) else value), pattern.split()
    single = [i for i, token in enumerate(tokens) if token not in (LEADING, "*")]
    optional = [i for i in single if tokens[i].endswith("?")]
    missing = [i for i in optional if not known.get(tokens[i][:-1], True)]
    short = max(len(single) - len(missing) - len(given), 0)
    missing += [i for i in optional if i not in missing][:short]
    spare = len(given) - len(single) + len(missing)
    if spare < 0 or (spare and len(single) == len(tokens)):
        return None
    sizes, shape, absent = iter(given), [], []
    labels: list[str | None] = []
    for i, token in enumerate(tokens):
        if i not in single:
            numbers = range(-spare, 0) if right else range(spare)
            labels += [f"{LEADING}{n}" if token == LEADING else None for n in numbers]
            shape += [next(sizes) for _ in numbers]
            continue
        labels.append(None if token.startswith("_") else token.rstrip("?"))
        if label := labels[-1]:
            known.setdefault(label, i not in missing)
        absent += [len(shape)] * (i in missing)
        shape.append(1 if i in missing else next(sizes))
    leading = spare if LEADING in tokens else None
    return Part(name, value, tuple(shape), tuple(labels), tuple(absent), leading)


def descriptions(op: Op, arguments: Arguments) -> Iterator["Axes"]:
    """The entry's cases that fit a call. Its `arguments` have a distinct Spec for each tensor.

    Random bits are numbered by position in the whole tensor, so a draw has no pieces.
    """
    if any(arguments[parameter.name] is not None for parameter in op.of_type("Generator")):
        return
    for batch in op.entry.all_batches():
        if not batch.when or evaluated(batch.when, _Scope(arguments)):
            axes = Axes(op, arguments, batch)
            if axes.parts and all(axes.parts) and () not in (axes.along | axes.at).values():
                yield axes


class Axes:
    def __init__(self, op: Op, arguments: Arguments, batch: "Batch") -> None:
        self.op, self.arguments, self.batch = op, arguments, batch
        self.along, self.at = (
            {
                name: evaluated(text, _Scope(arguments))
                for name, text in dims.items()
                if name in arguments
            }
            for dims in (batch.along, batch.at)
        )
        by_name = patterns(op, batch.axes)
        if batch.function:
            by_name = op.hook("batch", batch.function)({**arguments, "op": op})
        known: dict[str, bool] = {}
        self.parts: list[Part] = []
        for name, pattern in by_name.items():
            value = arguments.get(name)
            for i, item in enumerate(value if type(value) is list else [value]):
                if isinstance(item, Spec | tuple):
                    own = pattern if isinstance(pattern, str) else pattern[i]
                    self.parts.append(_matched(name, item, own, known, bool(batch.broadcasts)))

    def broadcasts(self, part: Part) -> bool:
        allowed = self.batch.broadcasts
        return allowed if isinstance(allowed, bool) else part.name in allowed

    def holders(self, label: str) -> Iterator[tuple[Part, int]]:
        return ((part, part.labels.index(label)) for part in self.parts if label in part.labels)

    def lengths(self) -> dict[str, int]:
        """Of each batch axis on which the arguments agree, outermost first."""
        widest = sorted(self.parts, key=lambda part: -(part.leading or 0))
        found = {}
        for label in dict.fromkeys(label for part in widest for label in part.labels if label):
            sizes = [(part.shape[axis], part) for part, axis in self.holders(label)]
            length = next((n for n, _ in sizes if n != 1), 1)
            if label.startswith(LEADING):
                sizes += [
                    (1, p) for p in self.parts if p.leading is not None and label not in p.labels
                ]
            if all(n == length or (n == 1 and self.broadcasts(part)) for n, part in sizes):
                found[label] = length
        labels = widest[0].labels
        whole = [*range(-evaluated(self.batch.core or "0", _Scope(self.arguments)), 0)]
        for dims in self.along.values():
            whole += range(len(labels)) if dims is None else as_tuple(dims)
        consumed = [labels[dim] for dim in whole if -len(labels) <= dim < len(labels)]
        return {label: length for label, length in found.items() if label not in consumed}

    def total(self, result: str) -> str | None:
        """How a result that lacks a batch axis comes from the pieces' results."""
        totals = self.batch.totals
        kind = totals if isinstance(totals, str) else totals.get(result, "")
        return _TOTALS.get(self.arguments.get(kind, kind))

    def replaced(self, new: Mapping[int, Any]) -> Arguments:
        """The arguments, with new[i] in the place of part i."""
        tensors = {id(self.parts[i].value): value for i, value in new.items()}
        shapes = {p.name: new[i] for i, p in enumerate(self.parts) if _is_shape(p) and i in new}

        def swapped(value: Any) -> Any:
            return tensors.get(id(value), value) if isinstance(value, Spec) else value

        return {
            name: shapes.get(name, map_tree(swapped, value))
            for name, value in self.arguments.items()
        }

    def inferred(self, shapes: Mapping[int, Shape], more: Arguments) -> tuple[Flat, Any] | None:
        """The results and the dtype of the call with parts so reshaped, if it is a valid one."""
        new: dict[int, Any] = dict(shapes)
        for i, shape in shapes.items():
            if isinstance(like := self.parts[i].value, Spec):
                new[i] = Spec(shape, like.dtype, None, like.device)
                new[i].weak = like.weak and not shape
        try:
            call = Inferred(self.op, [*{**self.replaced(new), **more}.values()])
        except BaracudaError:
            return None
        return flatten(self.op.results, call.results), call.dtype


def _is_shape(part: Part) -> bool:
    return not isinstance(part.value, Spec)


def as_tuple(dims: Any) -> tuple[int, ...]:
    return tuple(dims) if isinstance(dims, tuple | range) else (dims,)


def moved_axes(before: Spec, after: Spec) -> list[int] | None:
    """Those on which two results differ, if their ranks agree."""
    if before.ndim != after.ndim:
        return None
    return [d for d, (a, b) in enumerate(zip(before.shape, after.shape)) if a != b]
