"""Many loops and calls as one plan: partitioned, and with buffers placed by their lifetimes."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial

from baracuda_core.backends.builder import WORKSPACE_ALIGNMENT, Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import uint8
from baracuda_core.base.spec import Spec
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.nodes import Node, uncontracted
from baracuda_core.ir.operands import Input
from baracuda_core.ir.partition import Opaque, partition, reads, writes
from baracuda_core.ir.stages import stages
from baracuda_core.schedules import dense_rows, host, map, reduce, row
from baracuda_core.schedules.product.fusion import ProductCall, with_epilogues

# Each returns a way to plan a loop that it can run as a whole, which gives any loops that follow.
_SCHEDULES = (map.schedule, reduce.schedule, row.schedule)
_BATCH_INVARIANT_SCHEDULES = (map.schedule, row.schedule, dense_rows.schedule)


def _scheduled(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    if p.on_host:
        return host.schedule(p, loop)
    loop = loop.converting_stores()
    invariant = p.prefer.batch_invariant and 0 not in loop.shape
    for schedule in _BATCH_INVARIANT_SCHEDULES if invariant else _SCHEDULES:
        if found := schedule(p, loop):
            return found
    return None


def run(p: Builder, loop: Loop) -> None:
    """Adds a loop to the plan: in one kernel, or else in several."""
    if loop.row and all(loop.shape[d] == 1 for d in loop.row):  # x - mean(x) must be exactly 0
        loop = loop._replace(results=uncontracted(loop.results))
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

    def __init__(self, p: Builder, buffers: list[Ref]) -> None:
        self.p, self.buffers = p, buffers
        self.rounded: set[int] = set()
        self._homes: dict[int, Ref] = {}

    def bind(self, value: Ref, target: Ref) -> bool:
        """Lets a result be the buffer that `value` is a view of, if they lie alike."""
        if value.slot >= 0 or value.slot in self._homes or value.offset:
            return False
        buffer = self.buffers[~value.slot]
        alike = value.dtype is target.dtype is buffer.dtype and value.has_strides(target.strides)
        if alike and buffer.size == value.size and target.is_dense:
            self._homes[value.slot] = target
        return value.slot in self._homes

    def run(self, work: Sequence[Loop | Opaque], rounds_stored: bool = False) -> None:
        """With `rounds_stored`, loops read from memory what must be there anyway, as it is."""
        p = self.p
        work = [self._whole(x) if isinstance(x, Loop) and 0 in x.shape else x for x in work]
        work = _with_converting_sums(work, self._homes)
        if rounds_stored:
            self.rounded.update(self._shared_halves(work))
        work = [*self._unrounded(work)]
        steps = partition(work, self._is_result, self.rounded, lambda x: bool(_scheduled(p, x)))
        calls = [step for step in steps if isinstance(step, Opaque)]
        stored = partial(self._stored, _slots(calls, reads) | _slots(calls, writes) | self.rounded)
        if any(isinstance(call, ProductCall) for call in calls):
            steps = with_epilogues(p, steps, self._is_result, stored)
        self._allocate(steps, stored)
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

    def _is_result(self, ref: Ref) -> bool:
        return ref.slot >= 0 or ref.slot in self._homes

    def _shared_halves(self, work: Sequence[Loop | Opaque]) -> list[int]:
        """The 16-bit buffers that loops write and read, and that are results or a call's input."""
        loops, calls = ([x for x in work if isinstance(x, kind)] for kind in (Loop, Opaque))
        narrow = (self._homes.keys() | _slots(calls, reads)) - _slots(calls, writes) - self.rounded
        return [n for n in sorted(narrow & _slots(loops, reads)) if _is_half(self.buffers[~n])]

    def _unrounded(self, work: Sequence[Loop | Opaque]) -> Iterator[Loop | Opaque]:
        """Those hold no float32. So loops write a twin of each for other loops, which see the same
        values however they are partitioned."""
        twins = {}
        for slot in self._shared_halves(work):
            self.buffers.append(self.buffers[~slot])
            twins[slot] = -len(self.buffers)

        for item in work:
            if isinstance(item, Opaque) or not twins:
                yield item
                continue
            both = item.placed(lambda ref: _in_slot(ref, twins.get(ref.slot, ref.slot)))
            own = [ref if ref.slot in twins else None for ref in item.targets]
            yield both
            if any(own):
                yield Loop.of(*both[:3], own, both.results)._replace(label=item.label)

    def _stored(self, narrow: Container[int], ref: Ref) -> Ref:
        """A 16-bit buffer that only loops touch holds float32."""
        if self._is_result(ref) or ref.slot in narrow or not _is_half(ref):
            return ref
        return ref.view(ref.shape, ref.strides, dtype=ref.dtype.wide)

    def _allocate(self, steps: Sequence[Loop | Opaque], stored: Callable[[Ref], Ref]) -> None:
        lives: dict[int, range] = {}
        for i, step in enumerate(steps):
            for slot in sorted(_slots([step], reads) | _slots([step], writes)):
                if slot not in self._homes:
                    lives[slot] = range(lives[slot].start if slot in lives else i, i + 1)
        specs = []
        for slot in lives:
            buffer = self.buffers[~slot]
            specs.append(Spec(buffer.shape, stored(_in_slot(buffer, slot)).dtype))
        starts, size = _first_fit([spec.nbytes for spec in specs], [*lives.values()])
        if specs:
            arena = self.p.empty((size,), uint8)
            for slot, spec, start in zip(lives, specs, starts):
                self._homes[slot] = arena.view(spec.shape, None, start, spec.dtype)

    def _placed(self, ref: Ref) -> Ref:
        if ref.slot >= 0:
            return ref
        home, buffer = self._homes[ref.slot], self.buffers[~ref.slot]
        offset = ref.offset * home.dtype.itemsize // buffer.dtype.itemsize
        dtype = home.dtype if ref.dtype is buffer.dtype else ref.dtype
        made = home.view(ref.shape, ref.strides, offset, dtype)
        made.weak = ref.weak
        return made


def _with_converting_sums(
    work: Sequence[Loop | Opaque], results: Container[int]
) -> list[Loop | Opaque]:
    """A sum that is only converted for a result stores that itself. Beside a row program it ends in
    a kernel of the schedule's own, which no stage could join."""
    readers = Counter(ref.slot for item in work for ref in reads(item) if ref)
    made: list[Loop | Opaque] = []
    sums: dict[int, tuple[int, Loop]] = {}  # by slot
    for item in work:
        match item:
            case Loop(targets=[total], results=[Node(op="reduce", value=("Sum", 0))]):
                if total.slot < 0 and readers[total.slot] == 1 and total.slot not in results:
                    sums[total.slot] = len(made), item
            case Loop(operands=[Input(ref=source)], targets=[target], results=[x]) if (
                source.slot in sums
                and not readers[target.slot]
                and x.op == "cast"
                and not x.args[0].args
            ):
                place, loop = sums[source.slot]
                (total,) = loop.targets
                alike = all(
                    r.is_contiguous and r.size == total.size for r in (source, total, target)
                )
                if (
                    alike
                    and source.offset == total.offset
                    and x.dtype is target.dtype
                    and x.args[0].dtype is loop.results[0].dtype is total.dtype
                ):
                    made[place] = loop._replace(targets=[target.view(total.shape)])
                    continue
        made.append(item)
    return made


def _in_slot(ref: Ref, slot: int) -> Ref:
    made = ref.view(ref.shape, ref.strides)
    made.slot = slot
    return made


def _is_half(buffer: Ref) -> bool:
    return buffer.dtype.kind == "float" and buffer.dtype.itemsize == 2


def _slots(
    work: Iterable[Loop | Opaque], refs: Callable[[Loop | Opaque], Sequence[Ref | None]]
) -> set[int]:
    """Of buffers alone."""
    return {ref.slot for item in work for ref in refs(item) if ref and ref.slot < 0}


def _first_fit(sizes: Sequence[int], lives: Sequence[range]) -> tuple[list[int], int]:
    """Each buffer's offset, and the bytes of all. They come in the order in which they are born."""
    taken: list[tuple[int, int, int]] = []  # from, to and until when, in the order of addresses
    starts, total = [], 0
    for size, life in zip(sizes, lives):
        room, start = (size // WORKSPACE_ALIGNMENT + 1) * WORKSPACE_ALIGNMENT, 0
        taken = [span for span in taken if span[2] > life.start]
        for low, high, _ in taken:
            if start + room <= low:
                break
            start = high
        insort(taken, (start, start + room, life.stop))
        starts.append(start)
        total = max(total, start + room)
    return starts, total
