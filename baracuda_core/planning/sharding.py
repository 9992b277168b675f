"""How a call may be split between devices, along its batch axes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from math import prod
from typing import Any, NamedTuple

from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.axes import Axes, Part, descriptions, moved_axes
from baracuda_core.planning.flat import Flat, flatten
from baracuda_core.planning.inference import AS_THEY_ARE, Inferred, bind

Labels = list[str | None]
MeshAxes = dict[str, tuple[Any, ...]]  # for each label that is split


def cut(shape: Shape, labels: Labels, pieces: Mapping[str, int]) -> Shape:
    return tuple(n // pieces.get(label or "", 1) for n, label in zip(shape, labels))


class Total(NamedTuple):
    """How the pieces' results become those of the whole."""

    kind: str  # "sum", "mean", or "share" for a piece's part in a weighted mean
    over: Sequence[str]  # labels


class Splits:
    """A label, or None, for each axis of the flat `operands` and of all flat `results`.

    A result that lacks a label is the `totals` of the pieces' results: a sum, a mean or the same.
    Where means have `weights`, a mean that keeps the label is each piece's share of the whole.
    """

    def __init__(self, op: Op, arguments: Flat, saved: Saved = True) -> None:
        """The tensors of `arguments` are distinct Specs."""
        specs = arguments.tensors
        named = bind(op, arguments.filled(specs), AS_THEY_ARE)
        self.made = flatten(op.results, op.asked(Inferred(op, [*named.values()]).results, saved))
        self._unasked = {*op.results} - {*self.made.owners} if type(saved) is tuple else set()
        self.lengths: dict[str, int] = {}
        self.operands: list[Labels] = [[None] * spec.ndim for spec in specs]
        self.results: list[Labels] = [[None] * spec.ndim for spec in self.made.tensors]
        self.totals: list[str | None] = [None] * len(self.results)
        self.weights: int | None = None  # the result by which a mean weighs each piece
        self._shapes: dict[str, Labels] = {}
        axes = next(descriptions(op, named), None)
        if axes is None or not all(spec.size for spec in (*specs, *self.made.tensors)):
            return
        self.totals = [axes.total(owner) for owner in self.made.owners]
        if axes.batch.weights in self.made.owners:
            self.weights = self.made.owners.index(axes.batch.weights)
        slots = {id(spec): i for i, spec in enumerate(specs)}
        written = {i for i, owner in enumerate(arguments.owners) if owner in op.mutated(named)}
        for label, length in axes.lengths().items():
            holding = [
                (part, axis - sum(d < axis for d in part.absent))
                for part, axis in axes.holders(label)
                if part.shape[axis] == length
            ]
            held = {slots.get(id(part.value)) for part, _ in holding}
            if length > 1 and written <= held and self._reaches_results(axes, label, holding):
                self.lengths[label] = length
                for part, axis in holding:
                    if isinstance(part.value, Spec):
                        self.operands[slots[id(part.value)]][axis] = label
                    else:
                        self._shapes.setdefault(part.name, [None] * len(part.value))[axis] = label

    def _reaches_results(self, axes: Axes, label: str, holding: list[tuple[Part, int]]) -> bool:
        doubled = {}
        for part, axis in holding:
            shape = part.value.shape if isinstance(part.value, Spec) else part.value
            index = next(i for i, other in enumerate(axes.parts) if other is part)
            doubled[index] = geometry.replaced(shape, axis, 2 * (length := shape[axis]))
        trial = axes.inferred(doubled, {})
        if trial is None:
            return False
        asked = [owner not in self._unasked for owner in trial[0].owners]
        if [*compress(trial[0].owners, asked)] != self.made.owners:
            return False
        # An axis that several were merged into can be split by the outermost alone.
        outermost = all(prod(part.shape[:axis]) == 1 for part, axis in holding)
        found = []
        for before, after, labels, total in zip(
            self.made.tensors, compress(trial[0].tensors, asked), self.results, self.totals
        ):
            moved = moved_axes(before, after)
            if moved == [] and total:
                continue
            if not moved or len(moved) > 1 or labels[moved[0]]:
                return False
            size = before.shape[moved[0]]
            if after.size != 2 * before.size or not (size == length or outermost) or size % length:
                return False
            found.append((labels, moved[0]))
        for labels, axis in found:
            labels[axis] = label
        return True

    def meet(self, first: str, second: str) -> bool:
        """Whether the two need different mesh axes."""
        return True

    def is_costly(self, label: str, shown: int) -> bool:
        """Whether splitting by it makes the devices exchange data, for so many results."""
        return any(label not in labels for labels in self.results[:shown])

    def mesh_axes(
        self, specs: Sequence[Spec], held: Sequence[Any], mesh: Any, shown: int
    ) -> MeshAxes:
        """Of those that the operands' axes are `held` on: first for a label that needs no exchange,
        then the larger operand's. `mesh` gives the size of each."""
        offers = [
            (self.is_costly(label, shown), -spec.size, label, names)
            for spec, labels, own in zip(specs, self.operands, held)
            for label, names in zip(labels, own)
            if label and names
        ]
        chosen: MeshAxes = {}
        for _, _, label, names in sorted(offers, key=lambda offer: offer[:2]):
            names = names if isinstance(names, tuple) else (names,)
            met = (chosen[other] for other in chosen if self.meet(label, other))
            free = set(names).isdisjoint(name for taken in met for name in taken)
            if free and self.lengths[label] % prod(mesh[name] for name in names) == 0:
                chosen.setdefault(label, names)
        return chosen

    def total(self, result: int, labels: Labels, split: Sequence[str]) -> Total | None:
        """Of a result that bears `labels`, when those in `split` are."""
        kind = self.totals[result]
        if over := [label for label in split if label not in labels]:
            return Total(kind, over) if kind in ("sum", "mean") else None
        is_share = split and kind == "mean" and self.weights is not None
        return Total("share", split) if is_share else None

    def totalled(
        self, made: Sequence[Any], shown: int, pieces: Mapping[str, int], add: Callable[..., Any]
    ) -> list[Any]:
        """The first `shown` results of a piece, after `add(total, result, weight)` where due."""
        weight = 1 if self.weights is None else made[self.weights]
        totals = (self.total(k, labels, [*pieces]) for k, labels in enumerate(self.results[:shown]))
        return [add(total, x, weight) if total else x for total, x in zip(totals, made)]

    def of_piece(self, op: Op, values: list[Any], pieces: Mapping[str, int]) -> list[Any]:
        """Normalised arguments, with the shapes among them cut to those of one piece."""
        return [
            cut(value, self._shapes[name], pieces) if name in self._shapes else value
            for name, value in zip(op.names, values)
        ]
