"""A loop over a product's sums, as tile/epilogue.cuh takes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.ir import formula as formulas
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Input, Operand, Output
from baracuda_core.schedules.alignment import has_whole_packs
from baracuda_core.schedules.map import functor
from baracuda_core.schedules.product.loaders import boxes, can_map, has_tma, interleaved
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling

_CHUNK_ROWS = 16
STRIP = 64  # kStrip of tile/epilogue_operands.cuh


class Sums(Operand):
    """The accumulator of a kernel's product number `number`."""

    def __init__(self, dtype: DType, number: int = 0) -> None:
        self.dtype, self.number = dtype, number

    def ctype(self, access: str, strides: str) -> str:
        return self.part.ctype

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return self.part.argument

    @property
    def part(self) -> Part:
        return Part(f"tile::Product<{self.number}, {self.dtype.ctype}>", Packed(b"\0", 1))


class InterleavedSums(Sums):
    """Those of two products, which take the accumulator's columns in turn."""

    @property
    def part(self) -> Part:
        ctype = f"tile::InterleavedProduct<{self.number}, {self.dtype.ctype}>"
        return super().part._replace(ctype=ctype)


class StripSums(Output):
    """A float32 target (strips, rows), which takes its result's sums over each STRIP columns."""

    def __init__(self, ref: Ref, result: int) -> None:
        super().__init__(ref, result)
        self.shape = self.strides = ()

    def ctype(self, access: str, strides: str) -> str:
        return f"tile::StripSums<{self.result}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.ref, self.ref.strides[0])


def epilogue_loop(
    formula: str, outputs: Sequence[Ref | None], compute: DType, /, **values: Any
) -> Loop:
    """As `elementwise` takes them, where some of the values are Sums."""
    operands, typed, statics = kinds.named(values, compute)
    results = formulas.read(formula, typed, compute, statics)
    return Loop.of(next(filter(None, outputs)).shape, (), operands, outputs, results)


def with_interleaved_sums(loop: Loop) -> Loop:
    operands = [
        InterleavedSums(x.dtype, x.number) if isinstance(x, Sums) else x for x in loop.operands
    ]
    return loop._replace(operands=operands)


def prelude_of(loop: Loop) -> str:
    """It defines Formula, which takes the loop's targets and then its operands."""
    same = tuple(type(operand) is kinds.Constant for operand in loop.operands)
    return kinds.includes(loop.operands) + functor(loop.results, same)


class Finish(NamedTuple):
    prelude: str  # defines Formula
    ctype: str
    operands: list[Part]


def finish(
    p: Builder, loop: Loop, tiling: Tiling, scheduler: Scheduler, transposed: bool, products: int
) -> Finish:
    """The loop's shape is (rows, columns) or (groups, rows, columns). If `transposed`, the
    accumulator holds its columns by its rows. A target that lacks the groups is a StripSums."""
    targets = (
        (Output if ref.ndim == len(loop.shape) else StripSums)(ref, k)
        for k, ref in enumerate(loop.targets)
    )
    every = [*targets, *loop.operands]
    shape, strides = (1, *loop.shape)[-3:], [(0, *loop.strides(o))[-3:] for o in every]
    order = (1, 2, 0) if transposed else (2, 1, 0)
    sizes, steps = [shape[d] for d in order], [[each[d] for d in order] for each in strides]
    index, vec = layout.index_type(sizes, steps), 2 - sizes[0] % 2
    tma = has_tma(p) and not scheduler.scatters
    staged = {
        k: lines
        for k, operand in enumerate(every)
        if type(operand) is Output or (tma and type(operand) is Input)
        if operand.itemsize == 2 and can_map(lines := operand.ref.view(shape, strides[k]))
        if (tma or not transposed) and shape[2] % 8 == 0  # so that no chunk is stored in part
    }
    paired = {} if transposed else _interleaved_outputs(loop)
    width, sets, buffers = _staging(tiling, every, staged, has_tma(p))
    if all(k in buffers or isinstance(operand, Sums) for k, operand in enumerate(every)):
        vec = 2  # none uses it, so an odd count of tokens compiles nothing new

    def part(k: int, operand: Operand) -> Part:
        if k not in buffers:
            return _plain(p, operand, steps[k], index, vec)
        lines, stored = staged[k], operand.ref.dtype.ctype
        second = operand.result if isinstance(operand, Output) else operand.dtype.ctype
        if not tma:
            argument = struct(lines, *lines.strides[1::-1])
            return Part(f"tile::CopiedOutput<{stored}, {second}, {buffers[k]}>", argument)
        box = (_CHUNK_ROWS, width) if transposed else (width, _CHUNK_ROWS)
        grouping, argument = boxes(lines, *box, 2 * box[0], scheduler.ragged)
        kind = f"tile::Tma{type(operand).__name__}"
        return Part(f"{kind}<{stored}, {second}, {buffers[k]}, {grouping}>", argument)

    return Finish(
        prelude_of(loop),
        f"tile::Finish<{index}, {products}, {vec}, {width}, {sets}, {int(transposed)}>",
        [paired.get(k) or part(k, operand) for k, operand in enumerate(every)],
    )


def _interleaved_outputs(loop: Loop) -> dict[int, Part]:
    """Where the first two targets are one matrix's even and odd columns, a lane stores both."""
    whole = interleaved(loop.targets[:2], -1)
    if not (whole and has_whole_packs(whole)):
        return {}
    if whole.dtype.itemsize > 4 or loop.results[0].dtype is not loop.results[1].dtype:
        return {}
    group_stride, stride, _ = (0, *loop.strides(loop.targets[0]))[-3:]
    argument = struct(whole, stride, group_stride)
    return {k: Part(f"tile::InterleavedOutput<{whole.dtype.ctype}, {k}>", argument) for k in (0, 1)}


def _staging(
    tiling: Tiling, every: Sequence[Operand], staged: dict[int, Ref], wgmma: bool
) -> tuple[int, int, dict[int, int]]:
    """The widest chunk that fits, the sets of buffers, and the buffer of each staged operand."""
    outputs, inputs = ([k for k in staged if type(every[k]) is kind] for kind in (Output, Input))
    sets, columns = (2 if wgmma else 1), tiling.columns

    def room(width: int, sets: int) -> int:
        return tiling.staging_bytes // (4 * tiling.consumers * sets * _CHUNK_ROWS * 2 * width)

    wanted = max(len(outputs), len(inputs))
    width = next((w for w in (64, 32) if columns % w == 0 and room(w, sets) >= wanted), 16)
    if inputs and room(width, 3) >= wanted:
        sets = 3
    fitting = (enumerate(some[: room(width, sets)]) for some in (outputs, inputs))
    return width, sets, {k: number for each in fitting for number, k in each}


def _plain(p: Builder, operand: Operand, steps: Sequence[int], index: str, vec: int) -> Part:
    aligned = layout.aligned_width(vec, operand.align, *steps[1:]) == vec
    access = kinds.access(steps[0]) if aligned or not steps[0] else "kStrided"
    ctype = operand.ctype(access, f"Array<{index}, 3>")
    if type(operand) is Input and not all(steps[:2]):
        ctype = f"tile::PerColumn<{ctype}>" if steps[0] else f"PerRow<{ctype}>"
    return Part(ctype, operand.argument(p, layout.index_array(index, steps)))
