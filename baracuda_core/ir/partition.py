"""The partitioner: from loops and opaque calls to as few kernels as the schedules can run.

A pointwise stage is computed again wherever it is read, unless it is a root: one that must be
stored, or that costs too much to repeat. Each root joins the earliest kernel that touches the same
memory and can take it. Kernels are of bounded size, so the work is linear in the graph's.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from baracuda_core.backends.ref import Ref
from baracuda_core.ir.fusion import Apart, Fusion, Stage, Task
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Input

_MOST_INLINED = 48  # stages behind one root
_MOST_REPEATED = 16  # stages, to compute again what is read in several places
_MOST_REREAD = 3  # whole tensors, likewise
_MOST_OPERANDS = 64  # of a kernel, whose arguments have 4 KiB
_MOST_STAGES = 192  # of a kernel, which then compiles in about a second
# Reducing an angle takes longer than loading an element, so a rotary table is stored if it is
# broadcast to so many elements that this outweighs a launch.
_SLOW, _LEAST_SPREAD = ("sin", "cos", "tan"), 2**19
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
    low, high = ref.byte_extent
    return range(ref.offset + low, ref.offset + high)


def _meet(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def _tasks(work: Sequence[Loop | Opaque], rounded: Collection[int]) -> list[Task]:
    """Each knows who wrote what it reads."""
    tasks: list[Task] = []
    written: dict[int, list[tuple[Task, range]]] = defaultdict(list)

    def writers(ref: Ref) -> list[Task]:
        read = _bytes(ref)
        return [*dict.fromkeys(task for task, span in written[ref.slot] if _meet(span, read))]

    for item in work:
        tasks.append(task := item if isinstance(item, Opaque) else Stage(item, rounded))
        task.sources = [writers(ref) if ref else [] for ref in reads(item)]
        for ref in writes(item):
            written[ref.slot].append((task, _bytes(ref)))
    return tasks


def partition(
    work: Sequence[Loop | Opaque],
    is_result: Callable[[Ref], bool],
    rounded: Collection[int],
    fits: Callable[[Loop], bool],
) -> list[Loop | Opaque]:
    """The loops are stages, and no element is written twice. Buffers are told apart by slot.

    Readers of the slots that are `rounded` see the values that their dtype holds.
    """
    tasks = _tasks(work, rounded)
    needed = {task for task, item in zip(tasks, work) if any(map(is_result, writes(item)))}
    readers: dict[Task, list[Task]] = defaultdict(list)
    for task in reversed(tasks):
        for source in task.producers if task in needed or readers[task] else ():
            readers[source].append(task)
    placement = _Placement(fits)
    for task in tasks:
        if task in needed or readers[task]:
            placement.add(task, task in needed, readers[task])
    return placement.finished(needed)


def _is_costly(stage: Stage, inlined: Collection[Stage], readers: Sequence[Task]) -> bool:
    """Whether to store a stage, which takes those that are `inlined` to compute."""
    spread = max((reader.size for reader in readers if isinstance(reader, Stage)), default=0)
    if spread >= max(_LEAST_SPREAD, 2 * stage.size) and any(
        x.op in _SLOW for part in inlined for x in part.order
    ):
        return True
    loaded = {
        operand.identity: type(operand) is Input and operand.ref.size >= stage.size
        for part in inlined
        for operand, sources in zip(part.loop.operands, part.sources)
        if all(source.step is not None for source in sources)
    }
    if len(readers) > 1 and (len(inlined) > _MOST_REPEATED or sum(loaded.values()) > _MOST_REREAD):
        return True
    return len(inlined) > _MOST_INLINED or len(loaded) > _MOST_OPERANDS // 2


def _is_small(kernel: Fusion) -> bool:
    arguments = len(kernel.operands) + len(kernel.members)
    return len(kernel.inlined) <= _MOST_STAGES and arguments <= _MOST_OPERANDS


class _Placement:
    """The steps of a plan, as tasks are added in an order in which they could run."""

    def __init__(self, fits: Callable[[Loop], bool]) -> None:
        self.fits = fits
        self.steps: list[Fusion | Opaque] = []
        self.behind: dict[Task, set[Stage]] = {}  # what a stage that is no root brings with it
        self.statistics: set[Task] = set()  # reductions, and what their kernels make of them

    def add(self, task: Task, needed: bool, readers: Sequence[Task]) -> None:
        if isinstance(task, Opaque):
            for source in task.producers:
                self._store(source)
            task.step = len(self.steps)
            self.steps.append(task)
            return
        assert isinstance(task, Stage)
        self.behind[task] = inlined = {task}.union(*map(self.behind.__getitem__, _unstored(task)))
        if needed or task.reduces or task.is_rounded or _is_costly(task, inlined, readers):
            self._store(task)
        if task.reduces or self._finishes_statistics(task):
            self.statistics.add(task)

    def _finishes_statistics(self, stage: Stage) -> bool:
        """What is made of a row's statistics alone is worked out once a row, by their kernel."""
        found = [source for source in stage.producers if source in self.statistics]
        if not any(s.loop.targets[0].size == stage.size for s in found if isinstance(s, Stage)):
            return False
        return stage.step is not None or self._join_producers(stage, found)

    def _store(self, stage: Task) -> None:
        if stage.step is not None:
            return
        assert isinstance(stage, Stage)
        alone = self._alone(stage)
        producers = [source for sources in alone.loaded.values() for source in sources]
        if self._join_producers(stage, producers):
            return
        first = max((source.step or 0 for source in producers), default=-1) + 1
        for step, kernel in self._candidates(range(first, len(self.steps))[-_CANDIDATES:]):
            if not alone.slots.isdisjoint(kernel.slots) and self._join([stage], step):
                return
        stage.step = len(self.steps)
        self.steps.append(alone)

    def _alone(self, stage: Stage) -> Fusion:
        """Its own kernel, after storing whatever that cannot compute in place."""
        while True:
            try:
                kernel = Fusion(stage.sizes[::-1], len(self.steps)).joined([stage])
            except Apart as apart:
                assert apart.args
                for source in apart.args:
                    self._store(source)
                continue
            if _is_small(kernel) or not (inlined := _unstored(stage)):
                return kernel
            self._store(max(inlined, key=lambda source: len(self.behind[source])))

    def _candidates(self, steps: Iterable[int]) -> list[tuple[int, Fusion]]:
        recent = ((i, self.steps[i]) for i in steps if i >= len(self.steps) - _CANDIDATES)
        return [(i, kernel) for i, kernel in recent if isinstance(kernel, Fusion)]

    def _join_producers(self, stage: Stage, producers: Iterable[Task]) -> bool:
        """Kernels that share no memory become one if this stage can then join them all."""
        kernels = self._candidates(sorted({s.step for s in producers if s.step is not None}))
        for k, (step, _) in enumerate(kernels):
            later = kernels[k + 1 :]
            if self._join([*(s for _, kernel in later for s in kernel.members), stage], step):
                for emptied, _ in later:
                    self.steps[emptied] = Fusion((), emptied)
                return True
        return False

    def _join(self, stages: Sequence[Stage], step: int) -> bool:
        kernel = self.steps[step]
        assert isinstance(kernel, Fusion)
        try:
            larger = kernel.joined(stages)
            if not _is_small(larger) or not self.fits(larger.loop(larger.members)):
                return False
        except Apart:
            return False
        self.steps[step] = larger
        for stage in stages:
            stage.step = step
        return True

    def finished(self, needed: set[Task]) -> list[Loop | Opaque]:
        """Only what a result or a later step needs is stored."""
        made: list[Loop | Opaque] = []
        for step in reversed(self.steps):
            if isinstance(step, Opaque):
                made.append(step)
                needed.update(step.producers)
            elif wanted := [stage for stage in step.members if stage in needed]:
                made.append(loop := step.loop(wanted))
                needed.update(s for operand in loop.operands for s in step.loaded[id(operand)])
        return made[::-1]


def _unstored(stage: Stage) -> list[Task]:
    return [source for source in stage.producers if source.step is None]
