"""The products of large activations with factors that are only as wide as a rank.

Reading the activation is all their cost, so one pass makes both x @ right and x.T @ left.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from baracuda_core.backends.arguments import Argument, Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import float32
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.lora.padded_sums import PaddedSum, padded_sums
from baracuda_core.schedules.alignment import has_whole_packs

_TILE, _THREADS, _CAPACITY, _MOST_STAGES = 128, 256, 3, 4
# By the width of the factors: the tiles across a block, each of which keeps its sums in registers.
_STRIPS = {16: 8, 32: 8, 64: 4}


class Share(NamedTuple):
    """target = scale * a product's columns from `first` on."""

    target: Ref
    first: int = 0
    scale: float = 1.0


class Side(NamedTuple):
    factor: Ref
    shares: Sequence[Share]


class Thin(NamedTuple):
    x: Ref
    right: Side | None = None  # x @ factor
    left: Side | None = None  # x.T @ factor

    @property
    def rank(self) -> int:
        return max(side.factor.shape[1] for side in (self.right, self.left) if side)


def _stages(p: Builder, width: int) -> tuple[int, int]:
    """How many fit, and the bytes of each."""
    size = 2 * _TILE * (_TILE + 2 * width)
    return min(p.gpu.shared_bytes // size, _MOST_STAGES), size


def _width(jobs: Sequence[Thin]) -> int:
    return max(next_power_of_two(max(job.rank for job in jobs)), 16)


def _suits_kernel(p: Builder, job: Thin) -> bool:
    operands = job.x, *(side.factor for side in (job.right, job.left) if side)
    return (
        not p.on_host
        and job.x.dtype.itemsize == 2
        and all(x.size and has_whole_packs(x) and max(x.shape) < 2**30 for x in operands)
        and _width([job]) in _STRIPS
        and _stages(p, _width([job]))[0] > 1
    )


def thin_products(p: Builder, jobs: Sequence[Thin]) -> None:
    """All the activations have the same rows. Both factors of one have the same width."""
    parts: list[PaddedSum] = []
    jobs = [job for job in jobs if job.right or job.left]
    ours = [job for job in jobs if _suits_kernel(p, job)]
    with p.scratch():
        for start in range(0, len(ours), _CAPACITY):
            parts += _launch(p, ours[start : start + _CAPACITY])
        for x, right, left in (job for job in jobs if not _suits_kernel(p, job)):
            for side, matrix in (right, x), (left, x.mT):
                if side:
                    product = p.ops.bmm(matrix.unsqueeze(0), side.factor.unsqueeze(0), x.dtype.wide)
                    parts += _shared_out(side, product)
        padded_sums(p, parts)


def _shared_out(side: Side, partials: Ref) -> Iterator[PaddedSum]:
    for target, first, scale in side.shares:
        yield PaddedSum(target, partials.narrow(2, first, target.shape[1]), 0, scale)


def _block(p: Builder, jobs: Sequence[Thin], width: int) -> tuple[int, int]:
    """The tiles down and across a block: one wave of them if possible, with few partial sums."""
    down, processors = ceil_div(jobs[0].x.shape[0], _TILE), p.gpu.processors
    rights, lefts = (any(job[side] for job in jobs) for side in (1, 2))

    def candidate(strip: int) -> tuple[float, int, int]:
        strips = sum(ceil_div(job.x.shape[1], _TILE * strip) for job in jobs)
        band = ceil_div(down, max(processors // strips, 1))
        waves = ceil_div(strips * ceil_div(down, band), processors)
        partials = (band * rights + strip * lefts) * 4 * width / _TILE  # written and read, in f32
        return waves * (band * strip + partials), band, strip

    most = _STRIPS[width]
    return min(map(candidate, range(most if p.prefer.batch_invariant else 1, most + 1)))[1:]


def _launch(p: Builder, jobs: Sequence[Thin]) -> list[PaddedSum]:
    width, blocks = _width(jobs), 0
    parts: list[PaddedSum] = []
    band, strip = _block(p, jobs, width)
    members: list[Packed] = []
    for job in jobs:
        rows, columns = job.x.shape
        bands, strips = ceil_div(rows, _TILE * band), ceil_div(columns, _TILE * strip)
        sides: list[Argument] = []
        for side, shape in (job.right, (strips, rows)), (job.left, (bands, columns)):
            if side:
                partials = p.empty((*shape, job.rank), float32)
                parts += _shared_out(side, partials)
            sides += [side.factor, side.factor.strides[0], partials] if side else [None, 0, None]
        members.append(
            struct(job.x, job.x.strides[0], *sides, i32(rows, columns, job.rank, blocks))
        )
        blocks += bands * strips
    stages, size = _stages(p, width)
    unused = Packed(b"\xff" * len(members[0].data), 8)  # no block reaches its first
    sizes = f"{width}, {_STRIPS[width]}, {stages}, {_CAPACITY}"
    p.launch(
        Kernel("lora/thin.cu", f"thin_products<{jobs[0].x.dtype.ctype}, {sizes}>"),
        blocks,
        _THREADS,
        struct(*members, *[unused] * (_CAPACITY - len(jobs))),
        *(i32(band), i32(strip)),
        shared_bytes=stages * size,
        overlaps=True,
    )
    return parts
