"""The partitioner: from loops and opaque calls to as few kernels as the schedules can run.

A pointwise stage is computed again wherever it is read, unless it is a root: one that must be
stored, or that costs too much to repeat. Each root joins the earliest kernel that touches the same
memory and can take it. Kernels are of bounded size, so the work is linear in the graph's.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.ir.fusion import Apart, Fusion, Stage, Task
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Input

_MOST_INLINED = 48  # stages behind one root
_MOST_OPERANDS = 64  # of a kernel, whose arguments have 4 KiB
_MOST_STAGES = 192  # of a kernel, which then compiles in about a second
_MOST_REREAD = 3  # whole tensors, to compute again what is read in several places
_CANDIDATES = 8  # the latest kernels, that a root may join


class Opaque(Task):
    """A call that is planned as it is, by `plan(where a buffer lies)`."""

    def __init__(
        self,
        reads: Sequence[Ref],
        writes: Sequence[Ref],
        plan: Callable[[Callable[[Ref], Ref]], None],
    ) -> None:
        self.reads, self.writes, self.plan = reads, writes, plan


def reads(work: Loop | Opaque) -> Sequence[Ref | None]:
    return work.reads if isinstance(work, Opaque) else [operand.ref for operand in work.operands]


def writes(work: Loop | Opaque) -> Sequence[Ref]:
    return work.writes if isinstance(work, Opaque) else work.targets


def _bytes(ref: Ref) -> range:
    low, high = geometry.extent(ref.shape, ref.strides)
    return range(ref.offset + low * ref.dtype.itemsize, ref.offset + high * ref.dtype.itemsize)


def _meet(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def partition(
    work: Sequence[Loop | Opaque],
    is_result: Callable[[Ref], bool],
    rounded: Collection[int],
    fits: Callable[[Loop], bool],
) -> list[Loop | Opaque]:
    """The loops are stages, and no element is written twice. Buffers are told apart by slot.

    Readers of the slots that are `rounded` see the values that their dtype holds.
    """
    tasks: list[Task] = []
    written: dict[int, list[tuple[Task, range]]] = defaultdict(list)
    needed: set[Task] = set()
    for item in work:
        task: Task = item if isinstance(item, Opaque) else Stage(item, rounded)
        task.sources = [
            [*{by: 0 for by, span in written[ref.slot] if _meet(span, _bytes(ref))}] if ref else []
            for ref in reads(item)
        ]
        for ref in writes(item):
            written[ref.slot].append((task, _bytes(ref)))
            needed |= {task} if is_result(ref) else set()
        tasks.append(task)

    readers: Counter[Task] = Counter()
    for task in reversed(tasks):
        if task in needed or readers[task]:
            readers.update({source for sources in task.sources for source in sources})
    placement = _Placement(fits)
    for task in tasks:
        if task in needed or readers[task]:
            placement.add(task, task in needed, readers[task] > 1)
    return placement.finished(needed)


class _Placement:
    def __init__(self, fits: Callable[[Loop], bool]) -> None:
        self.fits = fits
        self.steps: list[Fusion | Opaque] = []
        self.behind: dict[Task, set[Stage]] = {}  # what a stage that is no root brings with it
        self.statistics: set[Task] = set()  # reductions, and what their kernels make of them

    def add(self, task: Task, needed: bool, shared: bool) -> None:
        sources = [source for sources in task.sources for source in sources]
        if isinstance(task, Opaque):
            for source in sources:
                self._store(source)
            task.step = len(self.steps)
            self.steps.append(task)
            return
        assert isinstance(task, Stage)
        inlined = {task}.union(*(self.behind[s] for s in sources if s.step is None))
        self.behind[task] = inlined
        operands = [operand for stage in inlined for operand in stage.loop.operands]
        whole = {
            o.identity
            for s in inlined
            for o, by in zip(s.loop.operands, s.sources)
            if type(o) is Input and o.ref.size >= task.size and all(b.step is not None for b in by)
        }
        costly = len(inlined) > _MOST_INLINED or len(operands) > 3 * _MOST_OPERANDS
        costly |= (
            len({o.identity for o in operands if type(o) is not Input} | whole)
            > _MOST_OPERANDS // 3
        )
        costly |= shared and len(whole) > _MOST_REREAD
        rounded = any(ref.slot in task.rounded for ref in task.loop.targets)
        if needed or task.reduces or costly or rounded:
            self._store(task)
        for source in self.statistics.intersection(sources):
            assert isinstance(source, Stage) and source.step is not None
            if source.loop.targets[0].size == task.size and task.step is None:
                self._join(task, source.step)
                self.statistics |= {task} if task.step is not None else set()
        self.statistics |= {task} if task.reduces else set()

    def _store(self, stage: Task) -> None:
        while stage.step is None:
            assert isinstance(stage, Stage)
            try:
                alone = Fusion((*stage.sizes[::-1],), len(self.steps)).joined(stage)
                break
            except Apart as apart:
                self._store(*apart.args)
        else:
            return
        after = max((s.step or 0 for sources in alone.loaded.values() for s in sources), default=0)
        slots = self._touched(alone)
        for step in range(max(after, len(self.steps) - _CANDIDATES), len(self.steps)):
            kernel = self.steps[step]
            if (
                isinstance(kernel, Fusion)
                and slots & self._touched(kernel)
                and self._join(stage, step)
            ):
                return
        stage.step = len(self.steps)
        self.steps.append(alone)

    @staticmethod
    def _touched(kernel: Fusion) -> set[int]:
        read = [operand.ref for _, operand in kernel.operands.values() if operand.ref]
        return {ref.slot for ref in (*read, *(t for s in kernel.members for t in s.loop.targets))}

    def _join(self, stage: Stage, step: int) -> bool:
        kernel = self.steps[step]
        assert isinstance(kernel, Fusion)
        with suppress(Apart):
            larger = kernel.joined(stage)
            arguments = len(larger.operands) + len(larger.members)
            small = len(larger.inlined) <= _MOST_STAGES and arguments <= _MOST_OPERANDS
            if small and self.fits(larger.loop(larger.members)):
                self.steps[step], stage.step = larger, step
                return True
        return False

    def finished(self, needed: set[Task]) -> list[Loop | Opaque]:
        """Only what a result or a later step needs is stored."""
        made: list[Loop | Opaque] = []
        for step in reversed(self.steps):
            if isinstance(step, Opaque):
                made.append(step)
                needed.update(source for sources in step.sources for source in sources)
            elif wanted := [stage for stage in step.members if stage in needed]:
                made.append(loop := step.loop(wanted))
                needed.update(s for operand in loop.operands for s in step.loaded[id(operand)])
        return made[::-1]
