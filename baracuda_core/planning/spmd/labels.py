"""Axes that some call ties together bear one label throughout a program."""

from collections.abc import Sequence
from itertools import permutations
from math import gcd
from typing import Any

from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.planning import fused
from baracuda_core.planning.flat import Flat
from baracuda_core.planning.sharding import Splits
from baracuda_core.planning.spmd.share import Devices, Share
from baracuda_core.planning.spmd.steps import Axis, Steps


class ProgramSplits(Splits):
    """Of a call of `fused`. `run` totals its results itself."""

    def __init__(self, arguments: Flat) -> None:
        recorder = Steps()
        self._inputs = [recorder.operand(spec, None) for spec in arguments.tensors]
        self._outputs = [*leaves(fused.composite(recorder, *arguments.filled(self._inputs)))]
        self._steps = recorder.steps
        self._parents: dict[Axis, Axis] = {}
        firsts: list[dict[str, Axis]] = [{} for _ in self._steps]
        for step, first in zip(self._steps, firsts):
            for axis, own in step.axes():
                if own and (root := self._root(first.setdefault(own, axis))) != self._root(axis):
                    self._parents[self._root(axis)] = root
        # For each step, the program's label for each of its own.
        self._labels = [{own: self._label(axis) for own, axis in f.items()} for f in firsts]
        self.lengths = {}
        self._meeting: set[tuple[str, ...]] = set()  # pairs of labels in one call or one value
        self._gathered: set[str] = set()  # labels of an axis that some call cannot split
        for step, labels in zip(self._steps, self._labels):
            for own, label in labels.items():
                length = step.splits.lengths[own]
                if self.lengths.setdefault(label, length) != length:  # gcd fixes a symbolic size
                    self.lengths[label] = gcd(self.lengths[label], length)
            self._meeting.update(permutations(labels.values(), 2))
            self._gathered.update(self._label(axis) for axis, own in step.axes() if not own)
        for value in recorder.specs:
            if isinstance(value, Value):
                self._meeting.update(permutations(self._all_labels(value), 2))
        self.lengths = {
            label: n for label, n in self.lengths.items() if n > 1 and not self.meet(label, label)
        }
        self.operands, self.results = (
            [
                [label if label in self.lengths else None for label in self._all_labels(x)]
                for x in xs
            ]
            for xs in (self._inputs, self._outputs)
        )

    def _root(self, axis: Axis) -> Axis:
        while axis in self._parents:
            axis = self._parents[axis]
        return axis

    def _label(self, axis: Axis) -> str:
        return str(self._root(axis))

    def _all_labels(self, value: Value) -> list[str]:
        return [self._label((value.data, axis)) for axis in range(value.ndim)]

    def meet(self, first: str, second: str) -> bool:
        return (first, second) in self._meeting

    def is_costly(self, label: str, shown: int) -> bool:
        return label in self._gathered

    def run(self, devices: Devices, arrays: Sequence[Any], shown: int) -> list[Any]:
        """One device's piece of the first `shown` results."""
        share = Share(devices)
        for whole, labels, array in zip(self._inputs, self.operands, arrays):
            share.give(whole, labels, array)
        for step, named in zip(self._steps, self._labels):
            share.record(step, {own: x for own, x in named.items() if x in devices.pieces})
        return share.run([*map(share.taken, self._outputs[:shown], self.results)])
