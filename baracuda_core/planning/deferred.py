"""Calls that run as one plan, each by the very kernels that it would launch alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from baracuda_core.backends import backend_for
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base.preference import Preference
from baracuda_core.base.spec import View
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op, Saved
from baracuda_core.ir.partition import Opaque
from baracuda_core.planning.assembly import Assembly
from baracuda_core.planning.blueprint import Seen
from baracuda_core.planning.flat import map_tree
from baracuda_core.planning.inference import Inferred, as_value
from baracuda_core.planning.namespace import Namespace, leaves, map_leaves
from baracuda_core.planning.selection import preference_within
from baracuda_core.schedules.graph import Graph

Results = Sequence[Value | None]


class Deferred(Namespace):
    """Each Value's data is a Ref. Calls are planned once it is known which of their results leave
    the plan: those get slots of their own, and the rest share the workspace by lifetime."""

    def __init__(self, name: str, operands: Sequence[Seen], prefer: Preference) -> None:
        if prefer.autotune or prefer.max_workspace_bytes is not None:
            raise Refused("tuning and the workspace's limit are for one call at a time")
        device = max((seen.ref.device for seen in operands), default="cpu")
        self.assembly = Assembly(backend_for(device), device, prefer, name)
        self.builder = p = self.assembly.builder
        self.operands = [self.wrap(p.add_slot(seen.ref, writable=False)) for seen in operands]
        p.given, self.prefer = len(operands), prefer
        # A tensor that is read through a copy, as a lazy conjugate is, has other strides itself.
        self._unviewable = {slot for slot, seen in enumerate(operands) if seen.readonly}
        self._work: list[Opaque] = []

    def wrap(self, ref: Ref) -> Value:
        return as_value(ref, self, ref)

    def apply(self, op: Op, values: Sequence[Any], saved: Saved, out: Any = None) -> list[Any]:
        call, p = Inferred(op, map_tree(_own_ref, values)), self.builder
        if call.gives_views:
            return [map_leaves(lambda view: self.wrap(call.viewed(view)), call.results[0])]
        if call.device != p.device or not _is_settled(call):
            raise Refused(f"{op.name} must run alone")
        targets = map_leaves(
            lambda spec: p.empty(spec.shape, spec.dtype, spec.strides),
            op.asked(call.results, saved),
        )
        own = map_leaves(_twin, targets)
        inputs = [ref for _, ref in call.tensors]
        plan = partial(self._write, call, own, saved)
        self._work.append(Opaque(inputs, [*leaves(own)], plan))
        made: list[Any] = map_leaves(self.wrap, targets)
        return made

    def _write(
        self, call: Inferred, targets: list[Any], saved: Saved, place: Callable[[Ref], Ref]
    ) -> None:
        for ref in leaves([[ref for _, ref in call.tensors], targets]):
            placed = place(ref)
            ref.slot, ref.offset = placed.slot, placed.offset
        assembly, p = self.assembly, self.builder
        p.name, p.prefer = call.op.name, preference_within(call.op, self.prefer)
        first = len(assembly.chosen)
        assembly.upload_host_tensors(call)
        assembly.write(call, targets, {}, p.prefer)
        assembly.log(call, first, saved)

    def plan(self, function: Callable[[], Results]) -> list[Ref | View | None]:
        """Its results, each as a slot or as a view of one."""
        with self.builder.collecting() as buffers:
            refs: list[Any] = [x and self._viewable(x, buffers).data for x in function()]
        graph, homes = Graph(self.builder, buffers), dict(enumerate(self.builder.slots))
        for ref in refs:
            if ref and ref.slot not in homes:
                buffer = buffers[~ref.slot]
                whole = ref.size == buffer.size and ref.is_dense
                like = ref if whole and not ref.offset else buffer
                homes[ref.slot] = self.builder.add_slot(Ref.copied(like), writable=True)
                if not graph.bind(like, homes[ref.slot]):
                    raise Refused("a result is not dense")
        graph.run(self._work)
        return [ref and _within(homes[ref.slot], ref) for ref in refs]

    def _viewable(self, value: Value, buffers: list[Ref]) -> Value:
        ref: Ref = value.data
        base = buffers[~ref.slot] if ref.slot < 0 else self.builder.slots[ref.slot]
        if ref.dtype is base.dtype and (ref.slot not in self._unviewable or _is_all(base, ref)):
            return value
        copy: Value = self.snapshot(value)
        return copy


def _twin(ref: Ref) -> Ref:
    """Each call has Refs of its own, which are given their places as it is planned."""
    return ref.view(ref.shape, ref.strides)


def _own_ref(value: Any) -> Any:
    return _twin(value.data) if isinstance(value, Value) else value


def _is_settled(call: Inferred) -> bool:
    """Whether it has its random key and its size, and writes to no argument."""
    op, arguments = call.op, call.arguments
    return op.has_keys(arguments) and not (op.is_unsized(arguments) or op.mutated(arguments))


def _is_all(base: Ref, ref: Ref) -> bool:
    return ref.shape == base.shape and not ref.offset and ref.has_strides(base.strides)


def _within(home: Ref, ref: Ref) -> Ref | View:
    if _is_all(home, ref):
        return home
    view = View(ref.shape, ref.dtype, ref.strides, ref.offset, home.slot)
    view.device = home.device
    return view
