"""A program's calls, each with the axes along which it may be split."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning.flat import Flat, flatten_arguments
from baracuda_core.planning.rearrangement import Rearrangement, rearrangements
from baracuda_core.planning.recorder import Recorder
from baracuda_core.planning.sharding import Splits, cut

Axis = tuple[int, int]  # a value's number, and one of its axes


class ViewSplits(Splits):
    def __init__(self, base: Spec, way: Rearrangement) -> None:
        self.way, self.lengths, self.totals, self.weights = way, {}, [None], None
        self.operands, self.results = [[None] * base.ndim], [[None] * len(way.shape)]
        for source, target, runs in way.links(base.shape) if base.size else ():
            self.operands[0][source] = self.results[0][target] = str(target)
            self.lengths[str(target)] = runs
        for target, (d, size) in enumerate(zip(way.dims, way.shape)):
            if way.stored[d] == 1 < size:
                self.results[0][target], self.lengths[str(target)] = str(target), size

    def piece(self, value: Value, pieces: Mapping[str, int]) -> Value:
        way = self.way
        shape = cut(way.shape, self.results[0], pieces)
        stored = (min(n, shape[way.dims.index(d)]) for d, n in enumerate(way.stored))
        return way._replace(stored=(*stored,), shape=shape).applied(value)


class Step(NamedTuple):
    op: Op
    arguments: Flat
    results: list[Value]
    splits: Splits

    def axes(self) -> list[tuple[Axis, str | None]]:
        values = *self.arguments.tensors, *self.results
        return [
            ((value.data, axis), label)
            for value, labels in zip(values, self.splits.operands + self.splits.results)
            for axis, label in enumerate(labels)
        ]


class Steps(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        if op.name == "dropout" and values[-1] is not None:
            return [self._dropout(op, *values)]
        return self._step(op, values)

    def _dropout(self, op: Op, x: Value, p: float, *rest: Any) -> Any:
        """Each device draws the whole mask, and so needs nothing of the others."""
        ones = self.full(x.shape, 1, dtype=x.dtype, device=x.device)
        (kept,), scale = self._step(op, [ones, p, *rest]), 1 / (1 - p) if p < 1 else 0.0
        return self.map("x * (scale if kept != 0 else 0)", x.dtype, x=x, kept=kept, scale=scale)

    def _step(self, op: Op, values: Sequence[Any]) -> list[Any]:
        made, flat = super().apply(op, values, True), flatten_arguments(op, values)
        if ways := rearrangements(op, flat):
            for way, result in zip(ways, leaves(made)):
                base = flat.tensors[way.base]
                splits = ViewSplits(base, way)
                self.steps.append(Step(op, flat._replace(tensors=[base]), [result], splits))
        else:
            distinct = flat._replace(tensors=[*map(Spec.copied, flat.tensors)])
            self.steps.append(Step(op, flat, [*leaves(made)], Splits(op, distinct)))
        return made
