"""The row schedule (kernels_cu/row/row.cu): reductions along a dense row, and what follows them."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP, Kernel
from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.ir import nodes
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.nodes import Node
from baracuda_core.ir.operands import Input, Operand, Output, RandomBits
from baracuda_core.schedules.packs import LINE_THREADS, aligned_packs, ragged_accesses
from baracuda_core.schedules.row_functor import functor
from baracuda_core.schedules.rows import RowLayout, spread

_SOURCE = "row/row.cu"
_MOST_REDUCTIONS = 4  # one after another
_MOST_SEGMENTS = 65535  # of a grid's second axis
_THREADS_PER_SM = 2048
_SCHEDULERS, _REGISTERS_PER_LANE = 4, 512  # each scheduler of an SM has its own, in steps of 8
_SPARE_REGISTERS = 32  # a thread, for addresses, weights and temporaries
_PASS_REGISTERS = 16  # for each reduction after the first: its weights, and what it found
_RAGGED_REGISTERS = 16  # for the loose elements, and weights that come one at a time
_SEGMENT_REGISTERS = 8  # for a row's coordinates, where each segment has sums of its own
_STREAMING_THREADS, _WIDEST_THREADS = 256, 512
_LEAST_PREFETCH_BYTES = 1024
# Persistent blocks that prefetch saturate memory with this much on an SM. More would only have
# fewer registers each, and leave more partial sums; and more prefetched bytes leave L2 unread.
_ENOUGH_BYTES, _ENOUGH_THREADS, _MOST_PREFETCH_BYTES = 36 << 10, 512, 48 << 10
_HOLDS_WEIGHTS_UP_TO = 32  # threads a row: a short one would wait for memory twice
# A batch-invariant row is spread as if it were one float32 tensor, whatever its kernel reads.
_INVARIANT_VEC, _INVARIANT_BYTES = 4, 4


class _Sum(NamedTuple):
    """A result that is summed over rows, such as a weight's gradient."""

    target: Ref
    place: int  # among the results for each element
    term: Node


def schedule(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    if not loop.row or 0 in loop.shape:
        return None
    program = _Program(p, loop)
    return program.add if program.fits() else None


class _Program:
    """The kernel's operands are the outputs that are stored, the loop's own, and the partial sums.

    Its axes are the row's, then the `inner` ones that every sum runs along, then the `outer` ones.
    """

    def __init__(self, p: Builder, loop: Loop) -> None:
        self.p, self.loop, self.invariant = p, loop, p.prefer.batch_invariant
        self.each: list[Node] = []  # the results for each element
        self.once: list[Node] = []  # and for each row
        self.sums: list[_Sum] = []
        self.kept = self.inner = [d for d in range(len(loop.shape)) if d not in loop.row]
        stored: list[Operand] = []
        for ref, x in zip(loop.targets, loop.results):
            results = self.once if loop.is_per_row(ref) else self.each
            if axes := loop.summed(ref):
                self.inner = [d for d in self.inner if d in axes and results is self.each]
                self.sums.append(_Sum(ref, len(results), x))
            else:
                stored.append(Output(ref, len(results)))
            results.append(x)
        self.operands = [*stored, *loop.operands]
        self.per_row = [loop.is_per_row(operand) for operand in self.operands]
        self.outer = [d for d in self.kept if d not in self.inner]

        strides = [loop.strides(operand) for operand in self.operands]
        self.columns, across = layout.merge_axes(loop.shape, strides, loop.row[::-1])
        self.rows, down = layout.merge_axes(loop.shape, strides, self.inner[::-1])
        self.segment, self.inner_rank = prod(self.rows), len(self.rows)
        if self.outer:
            more, further = layout.merge_axes(loop.shape, strides, self.outer[::-1])
            self.rows, down = self.rows + more, [a + b for a, b in zip(down, further)]
        self.steps = [a + b for a, b in zip(across, down)]
        self.index = layout.index_type(self.columns + self.rows, self.steps)

    def fits(self) -> bool:
        """Chooses how a row is spread over threads."""
        loop, count = self.loop, prod(self.rows)
        streamed = [k for k, operand in enumerate(self.operands) if self._streams(k, operand)]
        known_after = nodes.passes(loop.results)
        self.reductions = max(known_after.values())
        if (
            (self.sums and (self.invariant or not self.inner))
            or any(abs(self.steps[k][0]) > 2 for k in streamed)
            or self.reductions > _MOST_REDUCTIONS
        ):
            return False
        reducers = {x.value[0] for x in known_after if x.op == "reduce"}
        widest = kinds.pack_width([self.operands[k] for k in streamed])
        if not self.invariant:
            vec, ragged = self._choose_packs(streamed, widest, bool(reducers & {"Max", "Min"}))
        else:
            vec, ragged = self._invariant_packs(), False
            if self.columns[0] % vec:
                return False

        first = len(self.operands) - len(loop.operands)
        self.held = [
            o.itemsize * (k >= first and k in streamed) for k, o in enumerate(self.operands)
        ]
        drawn = tuple(isinstance(operand, RandomBits) for operand in loop.operands)
        about = (*self.per_row[first:],), (*self.held[first:],), drawn
        write = partial(functor, (*self.each,), (*self.once,), first, *about, self.index)
        self.functor = write(False)
        # Narrow packs take twice the threads to fill their sectors, which pays if merging is cheap.
        widens = vec < widest and reducers <= {"Sum"} and not self.sums
        plenty = 2 * count >= self.p.gpu.processors  # to stream each row in a block of its own
        self.layout = self._spread(
            vec, ragged, 2 * LINE_THREADS if widens else LINE_THREADS, plenty
        )
        if not self.layout.packs:
            self.functor = write(True)
        elif self.layout.threads <= _HOLDS_WEIGHTS_UP_TO and not self.sums and not ragged:
            self.held = [type(o) is Input and s[0] == 1 for o, s in zip(self.operands, self.steps)]
        if self.sums:
            return self._resident(self.layout) > 0 and count // self.segment <= _MOST_SEGMENTS
        return self.layout.packs > 0 or plenty or self.invariant

    def _spread(self, vec: int, ragged: bool, least: int, plenty: bool) -> RowLayout:
        """One block takes the place of a cluster where it can."""
        length = prod(self.columns)
        if self.invariant:
            return spread(self.p, length, vec, ragged, _INVARIANT_BYTES)
        found = spread(self.p, length, vec, ragged, self.functor.held_bytes, least)
        if found.blocks == 1:
            return found
        if self.sums:  # persistent clusters idle at their barriers
            packs = ceil_div(length // vec, _WIDEST_THREADS)
            block = RowLayout(_WIDEST_THREADS, 1, vec, packs, ragged)
            return block if self._resident(block) else found
        if plenty and not self.functor.rereads:  # a cluster would keep the row for nothing
            return RowLayout(_STREAMING_THREADS, 1, vec, 0, ragged)
        return found

    def _streams(self, k: int, operand: Operand) -> bool:
        """Whether it comes from memory for each row, unlike a weight that they share."""
        shape = self.loop.shape
        if (
            not isinstance(operand, Input)
            or not self.steps[k][0]
            or len(operand.shape) < len(shape)
        ):
            return False
        return all(operand.shape[d] == shape[d] for d in self.kept)

    def _invariant_packs(self) -> int:
        """Their width follows from the length. Operands that lie otherwise are moved singly."""
        vec = layout.aligned_width(_INVARIANT_VEC, prod(self.columns))
        self.accesses = [
            "kStrided" if s[0] and aligned_packs(vec, 0, [o], [s]) < vec else kinds.access(s[0])
            for o, s in zip(self.operands, self.steps)
        ]
        self.phases = [0] * len(self.rows)
        return vec

    def _choose_packs(self, streamed: list[int], widest: int, ordered: bool) -> tuple[int, bool]:
        """Their width, and whether rows start inside one."""
        length = self.columns[0]
        vec = aligned_packs(widest, length, self.operands, self.steps)
        self.accesses, self.phases = [kinds.access(s[0]) for s in self.steps], [0] * len(self.rows)
        flat = len(self.columns) == 1 and (len(self.rows) == 1 or not self.sums)
        # Packs of half the width lose little. A thread meets a loose element out of order.
        if 2 * vec >= widest or not streamed or not flat or ordered:
            return vec, False
        while widest > vec and length < 2 * widest * widest:
            widest //= 2  # 2 * widest threads take a row's loose ends
        lead = self.steps[streamed[0]]
        accesses = widest > vec and ragged_accesses(self.operands, self.steps, lead, widest)
        if not accesses:
            return vec, False
        self.accesses, self.phases = accesses, [stride % widest for stride in lead[1:]]
        return widest, True

    def _resident(self, rows: RowLayout) -> int:
        """Blocks on an SM, as each thread holds an accumulator for each of its columns and sums."""
        sizes = [each.term.dtype.itemsize for each in self.sums]
        registers = rows.packs * rows.vec * (self.functor.held_bytes + sum(sizes)) // 4
        registers += _SPARE_REGISTERS * max(*sizes, 4) // 4 + _RAGGED_REGISTERS * rows.ragged
        registers += _PASS_REGISTERS * max(self.reductions - 1, 0)
        registers += _SEGMENT_REGISTERS * bool(self.outer)
        if not rows.packs or registers > 255:
            return 0
        warps = _REGISTERS_PER_LANE // (ceil_div(registers, 8) * 8) * _SCHEDULERS
        most = min(warps * WARP, _THREADS_PER_SM) // rows.block_threads
        if not any(self._prefetchable):
            return most
        enough = (
            _ENOUGH_BYTES // self._block_bytes(rows),
            ceil_div(_ENOUGH_THREADS, rows.block_threads),
        )
        return min(most, max(enough))

    @property
    def _prefetchable(self) -> list[bool]:
        length = self.columns[0] if len(self.columns) == 1 else 0
        pairs = zip(self.held, self.accesses)
        return [length * held >= _LEAST_PREFETCH_BYTES and a == "kDense" for held, a in pairs]

    def _block_bytes(self, rows: RowLayout) -> int:
        """That a block loads at once."""
        return prod(self.columns) * sum(self.held) * rows.rows_per_block // rows.blocks

    def _ctypes(self, array: str, resident: int) -> list[str]:
        # A cluster waits at its barriers, and beside sums few rows fit on an SM: memory would idle.
        few = 0 < resident * self._block_bytes(self.layout) < _MOST_PREFETCH_BYTES
        waits = self.layout.blocks > 1 or few or resident == 1
        # A block with one input has no load in flight from its reduction on.
        whole_rows = not self.sums and self.layout.packs > 0 and self.layout.threads > WARP
        waits |= whole_rows and sum(self._prefetchable) == 1
        found = []
        for operand, access, per_row, held, long in zip(
            self.operands, self.accesses, self.per_row, self.held, self._prefetchable
        ):
            ctype = operand.ctype(access, array)
            prefetches = "true" if waits and long else "false"
            found.append(
                f"PerRow<{ctype}>" if per_row else f"Held<{ctype}, {prefetches}>" if held else ctype
            )
        return found

    def add(self) -> Sequence[Loop]:
        p, rows, index, count = self.p, self.layout, self.index, prod(self.rows)
        array = f"Array<{index}, {len(self.columns) + len(self.rows)}>"
        resident = self._resident(rows) if self.sums else 0
        types = self._ctypes(array, resident)
        arguments = kinds.arguments(p, self.operands, self.steps, index)
        groups = self._groups(resident) if self.sums else self.segment
        partials = [self._partials(each, min(groups, self.segment)) for each in self.sums]
        for each, (ref, steps) in zip(self.sums, partials):
            access = "kStrided" if rows.ragged else "kDense"
            types.append(f"Partial<{ref.dtype.ctype}, {each.place}, {access}, {array}>")
            arguments += kinds.arguments(p, [Output(ref, 0)], [steps], index)
        shapes = f"Shape<{index}, {len(self.columns)}>, Shape<{index}, {len(self.rows)}>"
        name = f"row_program<Formula, {rows.ctype}, {resident}, {shapes}, {', '.join(types)}>"
        p.launch(
            Kernel(_SOURCE, name, kinds.includes(self.operands) + self.functor.text),
            (ceil_div(groups, rows.rows_per_block) * rows.blocks, count // self.segment),
            rows.block_threads,
            layout.shape_argument(index, self.columns),
            layout.shape_argument(index, self.rows),
            self.segment,
            layout.index_array("i32", self.phases),
            *arguments,
            cluster=rows.blocks,
            overlaps=count <= p.gpu.processors,  # the launch then takes as long as the work
        )
        return self._totals([ref for ref, _ in partials]) if partials else ()

    def _groups(self, resident: int) -> int:
        """Of threads, for each segment: as many as run at once."""
        rows, segments = self.layout, prod(self.rows) // self.segment
        # Ragged rows that are a whole pack's worth of rows apart start alike.
        unit = max(rows.rows_per_block, rows.vec if rows.ragged else 1)
        at_once = self.p.gpu.processors * resident // rows.blocks * rows.rows_per_block
        return max(min(ceil_div(self.segment, unit), at_once // segments // unit), 1) * unit

    def _partials(self, each: _Sum, groups: int) -> tuple[Ref, list[int]]:
        """With the groups in the place of the inner axes, and its strides on the kernel's axes."""
        inner = dict.fromkeys(self.inner, 1) | {self.inner[0]: groups}
        shape = tuple(inner.get(d, size) for d, size in enumerate(self.loop.shape))
        strides = geometry.strides_in_order(shape, [*self.outer, *self.inner, *self.loop.row])
        sizes, outer = self.columns + self.rows, len(self.columns) + self.inner_rank
        steps = [prod(sizes[:d]) for d in range(len(sizes))]
        steps[outer:] = [step // self.segment * groups for step in steps[outer:]]
        return self.p.empty(shape, each.term.dtype, strides), steps

    def _totals(self, partials: list[Ref]) -> list[Loop]:
        """One loop for the sums of each shape."""
        by_shape: dict[Shape, list[int]] = {}
        for k, each in enumerate(self.sums):
            by_shape.setdefault(each.target.shape, []).append(k)
        inputs = [Input(ref, ref.dtype) for ref in partials]
        terms = tuple(nodes.operand(k, ref.dtype) for k, ref in enumerate(partials))
        return [
            Loop.of(
                partials[0].shape,
                (),
                inputs,
                [s.target if k in chosen else None for k, s in enumerate(self.sums)],
                terms,
            )
            for chosen in by_shape.values()
        ]
