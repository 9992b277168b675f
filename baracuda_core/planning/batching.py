"""vmap: many calls of an op as one, against whatever ops namespace it is handed.

The mapped axis either leads the axes of `...`, or is folded into a batch axis that the op has.
A program is recorded again, call by call, with that axis.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from baracuda_core.base import geometry
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.planning import fused
from baracuda_core.planning.axes import LEADING, Arguments, Axes, as_tuple, descriptions, moved_axes
from baracuda_core.planning.flat import Flat, flatten, flatten_arguments
from baracuda_core.planning.inference import AS_THEY_ARE, Inferred, as_value, bind
from baracuda_core.planning.namespace import Namespace, leaves, map_leaves
from baracuda_core.planning.rearrangement import rearrangements
from baracuda_core.planning.recorded import fused_arguments
from baracuda_core.planning.recorder import Recorder, as_one_call, key_of


class _Joined(NamedTuple):
    """How one argument takes in the mapped axis."""

    shape: Shape  # of one example
    axis: int | None = None  # the one that grows; None leaves the argument shared
    length: int | None = None  # of that axis in one example; None if it is a new one

    def of(self, count: int) -> Shape:
        if self.axis is None:
            return self.shape
        if self.length is None:
            return count, *self.shape
        return geometry.replaced(self.shape, self.axis, count * self.length)

    def applied(self, value: Value, mapped: bool, count: int) -> Value:
        if self.axis is None:
            return value.reshape(*self.shape)
        value = value.reshape(count if mapped else 1, *self.shape)
        if self.length is None:
            return value if mapped else value.broadcast_to(self.of(count))
        whole = count, *geometry.replaced(self.shape, self.axis, self.length)
        value = value if value.shape == whole else value.broadcast_to(whole)
        return value.movedim(0, self.axis).reshape(*self.of(count))


def example_of(spec: Spec, mapped: bool) -> Spec:
    if mapped:
        return Spec(spec.shape[1:], spec.dtype, spec.strides[1:], spec.device)
    return Spec.copied(spec)


def _in_front(axes: Axes, grows: Sequence[bool]) -> tuple[list[_Joined], Arguments]:
    dims = {**axes.along, **axes.at}
    rank = max(part.leading or 0 for part in axes.parts) if axes.batch.broadcasts else 0
    joined = []
    for part, grow in zip(axes.parts, grows):
        shape = part.shape
        if part.leading is None or not grow:
            joined.append(_Joined(shape))
            continue
        shape = (1,) * (rank - part.leading) + shape
        if dims and (not shape or None in dims.values()):
            shape = (prod(shape),)
        joined.append(_Joined(shape, 0))
    shifted: Arguments = {}
    for name, dim in dims.items():
        moved = tuple(d + (d >= 0) for d in as_tuple(0 if dim is None else dim))
        takes_many = "ints" in axes.op.parameters[axes.op.names.index(name)].types
        shifted[name] = moved if takes_many else moved[0]
    return joined, shifted


def _folded(axes: Axes, label: str, length: int, grows: Sequence[bool]) -> list[_Joined]:
    joined = []
    for part, grow in zip(axes.parts, grows):
        axis = part.labels.index(label) if label in part.labels else None
        stays = axis is None or (not grow and part.shape[axis] == 1)
        joined.append(_Joined(part.shape, None if stays else axis, length))
    return joined


def _ways(axes: Axes, mapped: Sequence[bool]) -> Iterator[tuple[list[_Joined], Arguments]]:
    """Those that repeat no shared argument come first."""
    parts, lengths = axes.parts, axes.lengths()
    moving = [part for part, is_mapped in zip(parts, mapped) if is_mapped]
    labels = [
        n for n in lengths if not n.startswith(LEADING) and all(n in p.labels for p in moving)
    ]

    def is_free(label: str) -> bool:
        holding = [part for part, _ in axes.holders(label) if isinstance(part.value, Spec)]
        return len(holding) == len(moving) and not any(part.leading for part in moving)

    in_front = [LEADING] if all(part.leading is not None for part in moving) else []
    needed = tuple(
        is_mapped or not (isinstance(part.value, Spec) and axes.broadcasts(part))
        for part, is_mapped in zip(parts, mapped)
    )
    for label in dict.fromkeys([*filter(is_free, labels), *in_front, *labels]):
        for grows in dict.fromkeys([needed, (True,) * len(parts)]):
            if label == LEADING:
                yield _in_front(axes, grows)
            else:
                yield _folded(axes, label, lengths[label], grows), {}


def _places(
    axes: Axes, joined: list[_Joined], dims: Arguments, example: Inferred, wanted: Flat, count: int
) -> list[tuple[int, int] | None] | None:
    """For each result, the axis that the examples share and their length on it; None for one that
    is the same in all. None in all if the joined call is invalid, or is not many of the example."""
    trials = []
    for n in (2, 3, count):
        trial = axes.inferred({i: way.of(n) for i, way in enumerate(joined)}, dims)
        if trial is None or trial[1] is not example.dtype:
            return None
        trials.append(_picked(axes.op, trial[0].filled(trial[0].tensors), wanted))
    places: list[tuple[int, int] | None] = []
    for owner, one, two, three, whole in zip(wanted.owners, wanted.tensors, *trials):
        moved = None if None in (two, three, whole) else moved_axes(two, three)
        if moved == [] and axes.total(owner) == "same":
            places.append(None)
            continue
        if not moved or len(moved) > 1 or two.size != 2 * one.size or two.dtype is not one.dtype:
            return None
        length = two.shape[moved[0]] // 2
        if whole.shape != geometry.replaced(two.shape, moved[0], count * length):
            return None
        places.append((moved[0], length))
    return places


def _picked(op: Op, results: Sequence[Any], wanted: Flat) -> list[Any]:
    """Flat, and only those that the example gives."""
    named = {name: leaves(result) for name, result in zip(op.results, results)}
    return [next(named[owner], None) for owner in wanted.owners]


def wanted_results(call: Inferred, saved: Saved) -> Flat:
    return flatten(call.op.results, call.op.asked(call.results, saved))


def in_one_call(
    ops: Namespace,
    op: Op,
    arguments: Flat,
    mapped: Sequence[bool],
    count: int,
    saved: Saved,
) -> list[Value] | None:
    """The flat results, with the mapped axis first as it is in the mapped Values of `arguments`.

    None if no batch axis serves.
    """
    if op.name == "fused":
        return _as_one_program(ops, op, arguments, mapped, count, saved)
    specs = [example_of(*pair) for pair in zip(arguments.tensors, mapped)]
    named = bind(op, arguments.filled(specs), AS_THEY_ARE)
    if _writes(op, named):
        return None
    example = Inferred(op, [*named.values()])
    wanted, position = wanted_results(example, saved), {id(s): i for i, s in enumerate(specs)}
    for axes in descriptions(op, named):
        slots = [position.get(id(part.value)) for part in axes.parts]
        moving = [slot is not None and mapped[slot] for slot in slots]
        for joined, dims in _ways(axes, moving) if sum(moving) == sum(mapped) else ():
            if (places := _places(axes, joined, dims, example, wanted, count)) is None:
                continue
            tensors, changed = list(arguments.tensors), dict(dims)
            for part, slot, way in zip(axes.parts, slots, joined):
                if slot is None:
                    changed[part.name] = way.of(count)
                else:
                    tensors[slot] = way.applied(tensors[slot], mapped[slot], count)
            values = {**dict(zip(op.names, arguments.filled(tensors))), **changed}
            made = _picked(op, ops.apply(op, [*values.values()], saved), wanted)
            return [_apart(*each, count) for each in zip(made, wanted.tensors, places)]
    if (views := rearrangements(op, arguments._replace(tensors=specs))) is None:
        return None
    return [
        view.applied(_for_each(arguments.tensors[view.base], mapped[view.base], count), (count,))
        for view in views
    ]


def _for_each(value: Value, mapped: bool, count: int) -> Value:
    return value if mapped else _apart(value, value, None, count)


class _Mapped(Namespace):
    """Calls on one example, recorded as calls on all. A Value's data is one of the recorder's,
    which has one more axis if it is mapped."""

    def __init__(self, count: int) -> None:
        self.recorder, self.count = Recorder(), count

    def example(self, value: Value, mapped: bool) -> Value:
        return as_value(example_of(value, mapped), self, value)

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        arguments = flatten_arguments(op, values)
        inner = arguments._replace(tensors=[x.data for x in arguments.tensors])
        mapped = [x.data.ndim > x.ndim for x in arguments.tensors]
        if not any(mapped):
            shared = self.recorder.apply(op, inner.filled(inner.tensors), saved)
            return [map_leaves(lambda x: self.example(x, False), result) for result in shared]
        made = in_one_call(self.recorder, op, inner, mapped, self.count, saved)
        examples = [self.example(x, True) for x in made or ()]
        found = by_composite(self, op, arguments, saved) if made is None else examples
        return wanted_results(Inferred(op, values), saved).filled(found)


def _as_one_program(
    ops: Namespace, op: Op, arguments: Flat, mapped: Sequence[bool], count: int, saved: Saved
) -> list[Value] | None:
    each = _Mapped(count)
    recorder, device = each.recorder, arguments.template[op.names.index("device")]
    inputs = [each.example(recorder.operand(x, x), on) for x, on in zip(arguments.tensors, mapped)]
    try:
        outputs, kept = fused.composite(each, *arguments.filled(inputs))
    except UnsupportedError:
        return None
    results = [*outputs, *kept] if saved else outputs
    pending = {x.data.data: x.data for x in results if x.data.data not in recorder.sources}
    made = dict(recorder.sources)
    if pending:
        whole = fused_arguments(recorder, [*pending.values()], device)
        made.update(zip(pending, ops.apply(op, whole, False)[0]))
    return [_for_each(made[x.data.data], x.data.ndim > x.ndim, count) for x in results]


def _apart(value: Value, one: Spec, place: tuple[int, int] | None, count: int) -> Value:
    if place is None:
        return value.reshape(1, *one.shape).broadcast_to((count, *one.shape))
    if place[0]:
        split = geometry.replaced(value.shape, place[0], count, place[1])
        value = value.reshape(*split).movedim(place[0], 0)
    return value.reshape(count, *one.shape)


def _writes(op: Op, arguments: Arguments) -> bool:
    return any(leaves([arguments[name] for name in op.mutated(arguments)]))


def by_composite(ops: Namespace, op: Op, arguments: Flat, saved: Saved) -> list[Value]:
    """One call's flat results from other ops, which may have the batch axes that it lacks."""
    named = bind(op, arguments.filled(arguments.tensors), AS_THEY_ARE)
    if not op.entry.composite or _writes(op, named):
        raise UnsupportedError(f"{op.name}: it has no composite")
    wanted = wanted_results(Inferred(op, [*named.values()]), saved)

    def results(ops: Namespace, tensors: list[Any]) -> list[Any]:
        named = bind(op, arguments.filled(tensors), AS_THEY_ARE)
        made = op.composite({**named, "op": op, "ops": ops, "arguments": named})
        return _picked(op, made if len(op.results) > 1 else [made], wanted)

    if op.fuses_within and op.entry.gradient == "composite":
        found: Any = as_one_call(
            ops, (op, key_of([*named.values()]), saved), results, arguments.tensors
        )
    else:
        found = results(ops, arguments.tensors)
    if any(value is None for value in found):
        raise UnsupportedError(f"{op.name}: its composite lacks a result")
    return [value.reshape(*one.shape).to(one.dtype) for value, one in zip(found, wanted.tensors)]
