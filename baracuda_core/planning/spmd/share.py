"""One device's share of a program."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.planning.inference import as_value
from baracuda_core.planning.recorded import fused_arguments
from baracuda_core.planning.recorder import Recorder
from baracuda_core.planning.sharding import Labels, Total, cut
from baracuda_core.planning.spmd.steps import Step, ViewSplits


class Devices(Protocol):
    """What a framework does on one device's arrays."""

    pieces: dict[str, int]  # of each label that is split

    def fused(self, values: list[Any]) -> Sequence[Any]:
        """The tensors among the arguments are Values, whose data are arrays."""

    def gathered(self, axis: int, label: str, array: Any) -> Any: ...

    def sliced(self, axis: int, label: str, array: Any) -> Any: ...

    def totalled(self, total: Total, array: Any, weight: Any = 1) -> Any: ...


class _Piece(NamedTuple):
    value: Value
    labels: Labels  # of the axes that are split
    total: Total | None = None  # that is yet to be made
    weights: Sequence[Value] = ()


class _Exchange(NamedTuple):
    made: Value
    function: Callable[..., Any]
    inputs: Sequence[Value]


class Share:
    """Records one device's calls. A stage is one program, and exchanges lie between stages."""

    def __init__(self, devices: Devices) -> None:
        self.devices, self.recorder = devices, Recorder()
        self.pieces: dict[int, _Piece] = {}  # by the number of the whole
        self.stages: dict[int, int] = defaultdict(int)  # by the number of the piece
        self.exchanges: list[_Exchange] = []

    def _split(self, labels: Labels) -> Labels:
        return [label if label in self.devices.pieces else None for label in labels]

    def give(self, whole: Value, labels: Labels, array: Any) -> None:
        spec = Spec(array.shape, whole.dtype)
        spec.weak = whole.weak
        value = self.recorder.operand(spec, as_value(spec, self.recorder, array))
        self.pieces[whole.data] = _Piece(value, self._split(labels))

    def _exchanged(self, function: Callable[..., Any], shape: Any, *inputs: Value) -> Value:
        made = self.recorder.operand(Spec(shape, inputs[0].dtype), None)
        made.weak = inputs[0].weak
        self.stages[made.data] = max(
            self.stages[x.data] + (x.data not in self.recorder.sources) for x in inputs
        )
        self.exchanges.append(_Exchange(made, function, inputs))
        return made

    def taken(self, whole: Value, labels: Labels) -> Value:
        """Its piece, totalled, and split by just these labels."""
        devices, (value, held, total, weights) = self.devices, self.pieces[whole.data]
        if total:
            value = self._exchanged(partial(devices.totalled, total), value.shape, value, *weights)
            self.pieces[whole.data] = _Piece(value, held)
        wanted, now = self._split(labels), [*held]
        for move, labels in (devices.gathered, held), (devices.sliced, wanted):
            for axis, label in enumerate(labels):
                if label and held[axis] != wanted[axis]:
                    now[axis] = None if labels is held else label
                    shape = cut(whole.shape, now, devices.pieces)
                    value = self._exchanged(partial(move, axis, label), shape, value)
        return value

    def record(self, step: Step, split: Mapping[str, str]) -> None:
        """`split` gives the program's label for each of the step's own that is split."""
        op, flat, results, splits = step
        wanted, labelled = (
            [[split.get(own or "") for own in labels] for labels in group]
            for group in (splits.operands, splits.results)
        )
        passed = self._passed_sum(step, wanted)
        values = [passed.value] if passed else [*map(self.taken, flat.tensors, wanted)]
        stage = max((self.stages[x.data] for x in values), default=0)
        values = [self._in_stage(x, stage) for x in values]
        counts = {own: self.devices.pieces[label] for own, label in split.items()}
        if isinstance(splits, ViewSplits):
            made = [splits.piece(values[0], counts)]
        else:
            arguments = splits.of_piece(op, flat.filled(values), counts)
            made = [*leaves(self.recorder.apply(op, arguments, True))]
        weights = [] if splits.weights is None else [made[splits.weights]]
        for k, (whole, value, labels) in enumerate(zip(results, made, labelled)):
            total = passed.total if passed else splits.total(k, labels, [*split.values()])
            self.pieces[whole.data] = _Piece(value, labels, total, weights)
            self.stages[value.data] = stage

    def _passed_sum(self, step: Step, wanted: Sequence[Labels]) -> _Piece | None:
        """A view or a cast of a sum is the sum of those of its terms."""
        is_cast = step.op.name == "astype" and step.results[0].dtype.inexact
        if len(wanted) != 1 or not (is_cast or step.op.entry.view):
            return None
        piece = self.pieces[step.arguments.tensors[0].data]
        is_sum = piece.total and piece.total.kind == "sum"
        return piece if is_sum and piece.labels == wanted[0] else None

    def _in_stage(self, value: Value, stage: int) -> Value:
        """What an earlier stage computed is kept, and not computed again."""
        if value.data in self.recorder.sources or self.stages[value.data] == stage:
            return value
        return self._exchanged(lambda array: array, value.shape, value)

    def run(self, outputs: Sequence[Value]) -> list[Any]:
        sources = self.recorder.sources
        arrays = {n: x.data for n, x in sources.items() if isinstance(x, Value)}
        read = *outputs, *(x for exchange in self.exchanges for x in exchange.inputs)
        computed = {x.data: x for x in read if x.data not in sources}
        for stage in range(max(self.stages.values(), default=0) + 1):
            for made, function, inputs in self.exchanges:
                if self.stages[made.data] == stage:
                    arrays[made.data] = function(*(arrays[x.data] for x in inputs))
                    sources[made.data] = as_value(made, self.recorder, arrays[made.data])
            if due := {n: x for n, x in computed.items() if self.stages[n] == stage}:
                arguments = fused_arguments(self.recorder, [*due.values()], "cpu")
                arrays.update(zip(due, self.devices.fused(arguments)))
        return [arrays[x.data] for x in outputs]
