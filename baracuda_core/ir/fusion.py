"""Stages merged into one loop. What they read is computed in place wherever it can be."""

from collections.abc import Collection, Sequence
from copy import copy
from math import nan, prod
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import bool_, int64, uint64
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import nodes
from baracuda_core.ir.indexing import Index, SplitAxis, followed, locate
from baracuda_core.ir.loops import Loop, kept_shape
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import Alarm, Constant, Input, Operand, Position, Table

_MOST_DEPTH = 100  # of stages inside stages, at three Python frames each


class Task:
    """Work that writes buffers. `step` is its place in the plan, once it has one."""

    step: int | None = None
    sources: Sequence[Sequence["Task"]] = ()  # who may have written each thing that it reads

    @property
    def producers(self) -> list["Task"]:
        return [*dict.fromkeys(source for sources in self.sources for source in sources)]


class Stage(Task):
    """A loop of `stages`, with its axes merged and listed fastest first."""

    def __init__(self, loop: Loop, rounded: Collection[int]) -> None:
        strides = [*map(loop.strides, loop.targets), *map(loop.strides, loop.operands)]
        self.loop, self.rounded = loop, rounded
        sizes, merged = layout.merge_axes(loop.shape, strides, range(len(loop.shape))[::-1])
        self.sizes, steps = (*sizes,), [(*each,) for each in merged]
        self.radices, self.steps = steps[: len(loop.targets)], steps[len(loop.targets) :]
        self.order, self.size = nodes.ordered(loop.results), prod(loop.shape)
        self.reduces = loop.results[0].op == "reduce"
        self.is_rounded = any(ref.slot in rounded for ref in loop.targets)

    def as_read(self, k: int, x: Node) -> Node:
        """Result k. A 16-bit float keeps its float32 value, unless its buffer is `rounded`."""
        ref = self.loop.targets[k]
        if ref.dtype.itemsize != 2 or ref.slot in self.rounded:
            x = nodes.cast(x, ref.dtype)
        return nodes.cast(x, ref.dtype.wide)


class Apart(Exception):
    """The stages cannot be one loop. Its arguments are stages to store first, if that helps."""


class _Lookup(NamedTuple):
    """A subscript that stands for one more axis, after the loop's."""

    at: Node
    live: Node
    size: int
    fault: Fault


class Fusion:
    """`members` are the stages whose results the loop can store."""

    def __init__(self, shape: Shape, step: int) -> None:
        self.shape, self.step = shape, step
        self.members: dict[Stage, tuple[Index, Nodes]] = {}
        self.reduced: dict[Stage, Shape] = {}
        self.row: Shape | None = None  # once a reduction's result is used, its axes
        self.operands: dict[Any, tuple[Node, Operand]] = {}
        self.loaded: dict[int, Sequence[Task]] = {}  # by the id of an operand
        self.inlined: dict[tuple[Stage, Index, _Lookup | None], Nodes] = {}
        self._depth = 0

    @property
    def slots(self) -> set[int]:
        """Of all the memory that it touches."""
        read = [operand.ref for _, operand in self.operands.values() if operand.ref]
        return {ref.slot for ref in (*read, *(t for s in self.members for t in s.loop.targets))}

    def joined(self, stages: Sequence[Stage]) -> "Fusion":
        made, pending = copy(self), stages
        for name in ("members", "reduced", "operands", "loaded", "inlined"):
            setattr(made, name, dict(getattr(self, name)))
        while True:
            try:
                for member in pending:
                    made._add(member)
                return made
            except SplitAxis as split:
                axis, inner = split.args
                shape = geometry.replaced(made.shape, axis, made.shape[axis] // inner, inner)
                made, pending = Fusion(shape, self.step), [*self.members, *stages]

    def _add(self, stage: Stage) -> None:
        """A stage takes the loop's positions in row-major order, or else its rows."""
        shape = self.shape
        if stage.size != prod(shape):
            shape = kept_shape(shape, self._use_row(self._chosen_row() or ()))
            if stage.reduces or stage.size != prod(shape):
                raise Apart
        flat = geometry.broadcast_strides(shape, geometry.contiguous_strides(shape), ())
        radix = geometry.contiguous_strides(stage.sizes[::-1])[::-1]
        if (index := locate(0, flat, self.shape, stage.sizes, radix)) is None:
            raise Apart
        if stage.reduces:
            stored = followed(index, stage.radices[0])[1]
            self.reduced[stage] = tuple(d for d, n in enumerate(shape) if n > 1 and not stored[d])
        self.members[stage] = index, self._inline(stage, index, None)

    def _chosen_row(self) -> Shape | None:
        if self.row is not None or not self.reduced:
            return self.row
        return max(self.reduced.values(), key=lambda axes: (axes[-1:], -len(axes)))

    def _use_row(self, axes: Shape) -> Shape:
        if self.row not in (None, axes):
            raise Apart
        self.row = axes
        return axes

    def _inline(self, stage: Stage, index: Index, lookup: _Lookup | None) -> Nodes:
        if (key := (stage, index, lookup)) not in self.inlined:
            self._depth += 1
            if self._depth > _MOST_DEPTH:
                raise Apart
            made: dict[Node, Any] = {}
            operands = stage.loop.operands
            for x in stage.order:
                if x.op == "operand" and isinstance(operands[x.value], Table):
                    made[x] = None
                elif x.op == "operand":
                    made[x] = nodes.cast(self._operand(stage, x.value, index, lookup), x.dtype)
                elif x.op == "subscript" and made[x.args[0]] is None:
                    if lookup:
                        raise Apart(stage)
                    at, live = (made[arg] for arg in x.args[1:])
                    entry = self._entry(stage, x.args[0].value, index, at, live)
                    made[x] = nodes.cast(entry, x.dtype)
                else:
                    made[x] = nodes.rebuilt(x, [made[arg] for arg in x.args])
            self.inlined[key] = tuple(made[x] for x in stage.loop.results)
            self._depth -= 1
        return self.inlined[key]

    def _operand(self, stage: Stage, k: int, index: Index, lookup: _Lookup | None) -> Node:
        operand, (offset, strides) = stage.loop.operands[k], followed(index, stage.steps[k])
        if type(operand) is Input:
            return self._read(operand.ref, stage.sources[k], offset, strides, lookup)
        step = strides[-1] if lookup else 0
        if (offset or step) and type(operand) is not Position:
            raise Apart(stage)
        strides = strides[: len(self.shape)]
        found = self._load(operand.laid_out(self._moving(strides), strides), stage.sources[k])
        if offset:
            found = nodes.apply("add", int64, found, self._load(Constant(offset, int64)))
        if lookup and step:
            moved = nodes.apply("mul", int64, lookup.at, self._load(Constant(step, int64)))
            found = nodes.apply("add", int64, found, moved)
        return found

    def _entry(self, stage: Stage, k: int, index: Index, at: Node, live: Node) -> Node:
        table, (offset, strides) = stage.loop.operands[k], followed(index, stage.steps[k])
        assert isinstance(table, Table)
        size, step = table.ref.shape[table.axis], table.ref.strides[table.axis]
        lookup = _Lookup(at, live, size, table.fault)
        found = self._read(table.ref, stage.sources[k], offset, (*strides, step), lookup)
        if found.op == "subscript" and found.args[1] is at:
            return found
        # The table was computed in place, and may have read no memory by this subscript.
        alarm = self._load(Alarm(table.fault))
        bound = self._load(Constant(size, uint64))
        inside = nodes.apply("lt", bool_, nodes.cast(at, uint64), bound)
        bad = nodes.apply("and", bool_, live, nodes.apply("not", bool_, inside))
        poison = nodes.constant(nan if found.dtype.inexact else 0, found.dtype)
        raised = nodes.cast(nodes.node("subscript", bool_, [alarm, at, bad]), found.dtype)
        return nodes.where(inside, found, nodes.apply("add", found.dtype, raised, poison))

    def _read(
        self, ref: Ref, sources: Sequence[Task], offset: int, strides: Shape, lookup: _Lookup | None
    ) -> Node:
        for source in sources:
            if not isinstance(source, Stage):
                continue
            if found := self._find(source, ref, offset, strides, lookup):
                if self._computes(source):
                    return self._computed(source, *found, lookup)
                sources = [source]
                break
        along = strides[: len(self.shape)]
        shape, offset = self._moving(along), offset * ref.dtype.itemsize
        if not lookup or not strides[-1]:
            return self._load(Input(ref.view(shape, along, offset), ref.dtype.wide), sources)
        whole = ref.view((lookup.size, *shape), (strides[-1], *along), offset)
        table = self._load(Table(whole, 0, lookup.fault).laid_out(shape, along), sources)
        return nodes.node("subscript", table.dtype, [table, lookup.at, lookup.live])

    def _find(
        self, source: Stage, ref: Ref, offset: int, strides: Shape, lookup: _Lookup | None
    ) -> tuple[int, Index] | None:
        """Which of the source's results holds all that is read, and where."""
        shape = (*self.shape, lookup.size) if lookup else self.shape
        for k, target in enumerate(source.loop.targets):
            if target.slot == ref.slot and target.dtype is ref.dtype:
                start = offset + (ref.offset - target.offset) // ref.dtype.itemsize
                try:
                    if index := locate(start, strides, shape, source.sizes, source.radices[k]):
                        return k, index
                except SplitAxis as split:
                    if self._computes(source) and split.args[0] < len(self.shape):
                        raise
        return None

    def _computes(self, stage: Stage) -> bool:
        return stage.step is None or stage in self.members

    def _computed(self, source: Stage, k: int, index: Index, lookup: _Lookup | None) -> Node:
        if not source.reduces:
            return source.as_read(k, self._inline(source, index, lookup)[k])
        own, results = self.members[source]
        (offset, wanted), (_, held) = (followed(i, source.radices[k]) for i in (index, own))
        if offset or wanted != held + (0,) * bool(lookup):  # another row's
            raise Apart
        self._use_row(self.reduced[source])
        return source.as_read(k, results[k])

    def _moving(self, strides: Shape) -> Shape:
        return tuple(size if stride else 1 for size, stride in zip(self.shape, strides))

    def _load(self, operand: Operand, sources: Sequence[Task] = ()) -> Node:
        if late := [s for s in sources if s.step is None or s.step >= self.step]:
            raise Apart(*late)
        key = type(operand), operand.identity, operand.dtype, operand.strides * any(operand.strides)
        if key not in self.operands:
            self.operands[key] = nodes.operand(len(self.operands), operand.dtype), operand
            self.loaded[id(operand)] = sources
        return self.operands[key][0]

    def loop(self, wanted: Collection[Stage]) -> Loop:
        """That stores the results of some members. Reductions off the row are plain sums."""
        row, targets, results = self._chosen_row(), [], []
        lead = (1,) * (row == ())  # a reduction needs an axis to run along
        for stage in wanted:
            index, made = self.members[stage]
            if self.reduced.get(stage, row) != row:
                axes = self.reduced[stage]
                if made[0].value[0] != "Sum" or not axes or not row or set(axes) & set(row):
                    raise Apart
                made = made[0].args[:1]
            for ref, radix, x in zip(stage.loop.targets, stage.radices, made):
                strides = followed(index, radix)[1]
                targets.append(ref.view(lead + self._moving(strides), lead + strides))
                results.append(x)
        operands = [operand for _, operand in self.operands.values()]
        loop = Loop.of(
            lead + self.shape, (0,) if lead else row or (), operands, targets, (*results,)
        )
        labels = dict.fromkeys(stage.loop.label for stage, _, _ in self.inlined)
        return loop._replace(label="_".join([*filter(None, labels)][:4]))
