"""Many loops and calls as one plan: partitioned, and with buffers placed by their lifetimes."""

from collections.abc import Callable, Sequence

from baracuda_core.backends.builder import WORKSPACE_ALIGNMENT, Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, uint8
from baracuda_core.base.geometry import Shape
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.partition import Opaque, partition, reads, writes
from baracuda_core.ir.stages import stages
from baracuda_core.schedules import host, map, reduce, row

# Each returns a way to plan a loop that it can run as a whole, which gives any loops that follow.
_SCHEDULES = (map.schedule, reduce.schedule, row.schedule)


def _scheduled(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    if p.on_host:
        return host.schedule(p, loop)
    # A store converts anyway, and two elements at a time.
    results = (
        x.args[0] if x.op == "cast" and x.dtype is ref.dtype is not x.dtype.wide else x
        for x, ref in zip(loop.results, loop.targets)
    )
    loop = loop._replace(results=(*results,))
    for schedule in _SCHEDULES:
        if found := schedule(p, loop):
            return found
    return None


def run(p: Builder, loop: Loop) -> None:
    """Adds a loop to the plan: in one kernel, or else in several."""
    if p.fusing:
        p.steps.append(loop._replace(label=p.label))
    elif plan := _scheduled(p, loop):
        for more in plan():
            run(p, more)
    else:
        read = {ref.slot for ref in reads(loop) if ref}
        # A later kernel may read what an op that works in place has overwritten.
        targets = [p.empty_like(ref) if ref.slot in read else ref for ref in loop.targets]
        with p.collecting() as buffers:
            work = stages(loop._replace(targets=targets, label=p.label), p.empty)
        Graph(p, buffers).run(work)
        for target, written in zip(loop.targets, targets):
            if written is not target:
                p.copy(target, written)


class Graph:
    """`buffers` are those that `Builder.collecting` gave out, whose slots are negative."""

    def __init__(self, p: Builder, buffers: Sequence[Ref]) -> None:
        self.p, self.buffers = p, buffers
        self.rounded: set[int] = set()
        self._homes: dict[int, Ref] = {}

    def bind(self, value: Ref, target: Ref) -> bool:
        """Lets a result be the buffer that `value` is a view of, if they lie alike."""
        if value.slot >= 0 or value.slot in self._homes or value.offset:
            return False
        buffer = self.buffers[~value.slot]
        alike = value.dtype is target.dtype is buffer.dtype and value.has_strides(target.strides)
        if alike and buffer.size == value.size and target.has_strides(target.like().strides):
            self._homes[value.slot] = target
        return value.slot in self._homes

    def run(self, work: Sequence[Loop | Opaque]) -> None:
        p = self.p
        work = [self._whole(x) if isinstance(x, Loop) and 0 in x.shape else x for x in work]
        steps = partition(
            work,
            lambda ref: ref.slot >= 0 or ref.slot in self._homes,
            self.rounded,
            lambda loop: bool(_scheduled(p, loop)),
        )
        self._allocate(steps)
        label, top = p.label, p.workspace_top
        for step in steps:
            if isinstance(step, Opaque):
                step.plan(self._placed)
            else:
                p.label = step.label
                run(p, step.placed(self._placed))
            p.label, p.workspace_top = label, top

    def _whole(self, loop: Loop) -> Opaque:
        """A reduction of nothing."""
        sources = [*filter(None, reads(loop))]
        return Opaque(sources, loop.targets, lambda place: run(self.p, loop.placed(place)))

    def _allocate(self, steps: Sequence[Loop | Opaque]) -> None:
        """First fit. A 16-bit buffer that only loops touch holds float32."""
        touched = [[r for r in (*reads(s), *writes(s)) if r and r.slot < 0] for s in steps]
        last = {ref.slot: i for i, refs in enumerate(touched) for ref in refs}
        narrow = {r.slot for s, refs in zip(steps, touched) if isinstance(s, Opaque) for r in refs}
        live: dict[int, tuple[int, int]] = {}
        found: dict[int, tuple[int, Shape, DType]] = {}
        size = 0
        for i, refs in enumerate(touched):
            for slot in dict.fromkeys(r.slot for r in refs if r.slot not in self._homes):
                if slot in found:
                    continue
                buffer, start = self.buffers[~slot], 0
                widens = buffer.dtype.itemsize == 2 and slot not in narrow | self.rounded
                dtype = buffer.dtype.wide if widens else buffer.dtype
                room = (
                    buffer.size * dtype.itemsize // WORKSPACE_ALIGNMENT + 1
                ) * WORKSPACE_ALIGNMENT
                for low, high in sorted(live.values()):
                    if start + room <= low:
                        break
                    start = high
                live[slot], found[slot] = (start, start + room), (start, buffer.shape, dtype)
                size = max(size, start + room)
            live = {slot: span for slot, span in live.items() if last[slot] > i}
        if found:
            arena = self.p.empty((size,), uint8)
            self._homes |= {slot: arena.view(s, None, at, d) for slot, (at, s, d) in found.items()}

    def _placed(self, ref: Ref) -> Ref:
        if ref.slot >= 0:
            return ref
        home, buffer = self._homes[ref.slot], self.buffers[~ref.slot]
        offset = ref.offset * home.dtype.itemsize // buffer.dtype.itemsize
        dtype = home.dtype if ref.dtype is buffer.dtype else ref.dtype
        made = home.view(ref.shape, ref.strides, offset, dtype)
        made.weak = ref.weak
        return made
