"""The row schedule (kernels_cu/row/row.cu): reductions along a dense row, and what follows them."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import geometry
from baracuda_core.base.geometry import ceil_div
from baracuda_core.ir import nodes
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Input, Operand, Output, RandomBits
from baracuda_core.schedules.packs import aligned_packs, ragged_accesses
from baracuda_core.schedules.row_functor import functor
from baracuda_core.schedules.rows import RowLayout, spread

_SOURCE = "row/row.cu"
_MOST_PASSES = 4
_MOST_SEGMENTS = 65535  # of a grid's second axis
_REGISTERS_PER_SM = 65536
_SPARE_REGISTERS = 32  # a thread, for addresses, weights and temporaries
_RAGGED_REGISTERS = 16  # for the loose elements, and weights that come one at a time


def schedule(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    if not loop.row or 0 in loop.shape:
        return None
    program = _Program(p, loop)
    return partial(program.add, p) if program.fits else None


class _Program:
    """Its operands are the outputs that are stored, the loop's own, and the partial sums."""

    def __init__(self, p: Builder, loop: Loop) -> None:
        self.loop, self.fits = loop, False
        shape, each, once = loop.shape, list[nodes.Node](), list[nodes.Node]()
        self.summed: list[tuple[Any, int, nodes.Node]] = []
        stored: list[Operand] = []
        kept = inner = [d for d in range(len(shape)) if d not in loop.row]
        for ref, x in zip(loop.targets, loop.results):
            results = once if loop.is_per_row(ref) else each
            if axes := loop.summed(ref):
                inner = [d for d in inner if d in axes]
                self.summed.append((ref, len(results), x))
                if results is once or not inner:
                    return
            else:
                stored.append(Output(ref, len(results)))
            results.append(x)
        self.operands = every = [*stored, *loop.operands]
        self.inner, self.outer = inner, [d for d in kept if d not in inner]
        self.per_row = [loop.is_per_row(operand) for operand in every]

        strides = [loop.strides(operand) for operand in every]
        self.columns, across = layout.merge_axes(shape, strides, loop.row[::-1])
        self.rows, down = layout.merge_axes(shape, strides, inner[::-1])
        self.segment, self.inner_rank = prod(self.rows), len(self.rows)
        if self.outer:
            more, further = layout.merge_axes(shape, strides, self.outer[::-1])
            self.rows, down = self.rows + more, [a + b for a, b in zip(down, further)]
        self.steps = [a + b for a, b in zip(across, down)]
        self.index = layout.index_type(self.columns + self.rows, self.steps)

        # What streams from memory, unlike a weight that all rows share.
        streamed = [
            isinstance(o, Input)
            and bool(steps[0])
            and len(o.shape) == len(shape)
            and all(o.shape[d] == shape[d] for d in kept)
            for o, steps in zip(every, self.steps)
        ]
        moved = [(o, steps) for o, steps, on in zip(every, self.steps, streamed) if on]
        passes = nodes.passes(loop.results)
        if any(abs(steps[0]) > 2 for _, steps in moved) or max(passes.values()) > _MOST_PASSES:
            return
        ordered = any(x.op == "reduce" and x.value[0] in ("Max", "Min") for x in passes)
        vec, self.accesses, ragged = self._packs(moved, ordered)

        first = len(stored)
        held = [o.itemsize * (on and type(o) is Input) for o, on in zip(every, streamed)]
        write = partial(
            functor,
            *((*each,), (*once,), first, (*self.per_row[first:],), (*held[first:],)),
            *(tuple(isinstance(o, RandomBits) for o in loop.operands), self.index),
        )
        self.functor, length = write(False), prod(self.columns)
        self.layout = rows = spread(p, length, vec, ragged, self.functor.held_bytes)
        self.held = held if rows.packs else [0] * len(held)
        self.resident = self._resident(rows) if self.summed else 0
        if not rows.packs:
            self.functor = write(True)
        if self.summed:
            self.fits = self.resident > 0 and prod(self.rows) // self.segment <= _MOST_SEGMENTS
        else:  # one block would stream each of a few long rows alone
            self.fits = rows.packs > 0 or 2 * prod(self.rows) >= p.gpu.processors

    def _packs(
        self, moved: list[tuple[Operand, list[int]]], ordered: bool
    ) -> tuple[int, list[str], bool]:
        """The pack width, each operand's access, and whether rows start inside a pack."""
        widest, length = kinds.pack_width([operand for operand, _ in moved]), self.columns[0]
        vec = aligned_packs(widest, length, self.operands, self.steps)
        self.phases = [0] * len(self.rows)
        plain = len(self.columns) == 1 and not ordered and not (self.summed and len(self.rows) > 1)
        if 2 * vec < widest and plain and moved:
            while length < 2 * widest * widest:  # 2 * vec threads take a row's loose ends
                widest = widest // 2 or 1
                if widest <= vec:
                    break
            lead = moved[0][1]
            if widest > vec and (
                accesses := ragged_accesses(self.operands, self.steps, lead, widest)
            ):
                self.phases = [stride % widest for stride in lead[1:]]
                return widest, accesses, True
        return vec, [kinds.access(steps[0]) for steps in self.steps], False

    def _resident(self, rows: RowLayout) -> int:
        """Blocks on an SM, as each thread holds an accumulator for each of its columns and sums."""
        widest = max(x.dtype.itemsize for _, _, x in self.summed)
        element = self.functor.held_bytes + sum(x.dtype.itemsize for _, _, x in self.summed)
        registers = rows.packs * rows.vec * element // 4 + _RAGGED_REGISTERS * rows.ragged
        registers += _SPARE_REGISTERS * max(widest // 4, 1)
        fitting = _REGISTERS_PER_SM // (registers * rows.block_threads)
        return min(fitting, 2048 // rows.block_threads) if rows.packs and registers < 256 else 0

    def add(self, p: Builder) -> Sequence[Loop]:
        loop, rows, index = self.loop, self.layout, self.index
        segments, groups = prod(self.rows) // self.segment, self.segment
        array = f"Array<{index}, {len(self.columns) + len(self.rows)}>"
        types = [o.ctype(access, array) for o, access in zip(self.operands, self.accesses)]
        types = [
            f"PerRow<{ctype}>" if per_row else f"Held<{ctype}>" if held else ctype
            for ctype, per_row, held in zip(types, self.per_row, self.held)
        ]
        arguments = kinds.arguments(p, self.operands, self.steps, index)
        finishing: dict[Any, list[Any]] = {}
        if self.summed:
            # Ragged rows that are a whole pack's worth of rows apart start alike.
            unit = max(rows.rows_per_block, rows.vec if rows.ragged else 1)
            at_once = p.gpu.processors * self.resident // rows.blocks * rows.rows_per_block
            groups = max(min(ceil_div(groups, unit), at_once // segments // unit), 1) * unit
            used = min(groups, self.segment)
            shape = tuple(
                used if d == self.inner[0] else 1 if d in self.inner else n
                for d, n in enumerate(loop.shape)
            )
            strides = geometry.strides_in_order(shape, [*self.outer, *self.inner, *loop.row])
            at = len(self.columns) + self.inner_rank
            sizes = self.columns + self.rows
            steps = [
                prod(sizes[:d]) if d < at else prod(sizes[:d]) // self.segment * used
                for d in range(len(sizes))
            ]
            access = "kStrided" if rows.ragged else "kDense"
            for ref, k, x in self.summed:
                partials = p.empty(shape, x.dtype, strides)
                types.append(f"Partial<{x.dtype.ctype}, {k}, {access}, {array}>")
                arguments += kinds.arguments(p, [Output(partials, k)], [steps], index)
                finishing.setdefault(ref.shape, []).append((Input(partials, x.dtype), ref))
        shapes = f"Shape<{index}, {len(self.columns)}>, Shape<{index}, {len(self.rows)}>"
        name = f"row_program<Formula, {rows.ctype}, {self.resident}, {shapes}, {', '.join(types)}>"
        p.launch(
            Kernel(_SOURCE, name, kinds.includes(self.operands) + self.functor.text),
            (ceil_div(groups, rows.rows_per_block) * rows.blocks, segments),
            rows.block_threads,
            *(layout.shape_argument(index, self.columns), layout.shape_argument(index, self.rows)),
            self.segment,
            layout.index_array("i32", self.phases),
            *arguments,
            cluster=rows.blocks,
            overlaps=prod(self.rows) <= p.gpu.processors,  # the launch takes as long as the work
        )
        return [
            Loop(
                shape,
                (),
                inputs,
                refs,
                tuple(nodes.operand(k, o.dtype) for k, o in enumerate(inputs)),
            )
            for inputs, refs in (zip(*pairs) for pairs in finishing.values())
        ]
