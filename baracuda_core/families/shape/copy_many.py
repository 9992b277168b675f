"""Many copies in few launches."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.shape import words

_CAPACITIES = 8, 64  # parts a launch; the larger fills the 4 KB of kernel arguments
_SMALL_BYTES = 2**18  # below this a launch costs more than narrow or scattered accesses do
_BLOCKS_A_ROUND = 1024  # 8 MB at most, which L2 holds


class _Part(NamedTuple):
    """A copy with two axes, fastest first."""

    target: Ref
    source: Ref
    sizes: list[int]
    target_strides: list[int]
    source_strides: list[int]

    @property
    def width(self) -> int:
        sides = (self.target, self.target_strides), (self.source, self.source_strides)
        return words.pack_width(self.sizes[0], *sides)

    def argument(self, vec: int) -> Packed:
        packs = layout.shape_argument("i32", [self.sizes[0] // vec, self.sizes[1]])
        strides = i32(*self.target_strides, *self.source_strides)
        return struct(self.target, self.source, packs, strides)


def _as_part(target: Ref, source: Ref) -> _Part | None:
    """None where the map kernel is needed, or would do better."""
    if target.dtype is not source.dtype:
        return None
    order = layout.fastest_first(target.strides, range(target.ndim))
    sizes, steps = layout.merge_axes(target.shape, [target.strides, source.strides], order)
    if len(sizes) > 2 or layout.index_type(sizes, steps) != "i32":
        return None
    if steps[1][0] != 1 and source.nbytes > _SMALL_BYTES:
        return None
    return _Part(target, source, [*sizes, 1][:2], [*steps[0], 0][:2], [*steps[1], 0][:2])


def copy_many(p: Builder, pairs: Sequence[tuple[Ref, Ref]]) -> None:
    """Copies each (target, source), of one shape. All targets have one dtype."""
    parts = []
    for target, source in pairs:
        if not target.size:
            continue
        if not p.on_host and (part := _as_part(target, source)):
            parts.append(part)
        else:
            p.copy(target, source)
    by_width = defaultdict(list)
    for part in parts:
        by_width[part.width].append(part)
    if parts and sum(part.source.nbytes for part in parts) <= _SMALL_BYTES:
        by_width = defaultdict(list, {min(by_width): parts})
    for vec, group in by_width.items():
        for start in range(0, len(group), _CAPACITIES[-1]):
            _launch(p, group[start : start + _CAPACITIES[-1]], vec, start > 0)


def _launch(p: Builder, parts: list[_Part], vec: int, follows: bool) -> None:
    dtype = words.raw(parts[0].target.dtype)
    unroll = words.unroll(vec * dtype.itemsize)
    blocks = [ceil_div(prod(part.sizes), vec * unroll * words.THREADS) for part in parts]
    rounds = ceil_div(sum(blocks), _BLOCKS_A_ROUND)
    starts = [0, *accumulate(ceil_div(count, rounds) for count in blocks)]
    capacity = next(n for n in _CAPACITIES if n >= len(parts))
    members = [part.argument(vec) for part in parts]
    unused = capacity - len(parts)
    p.launch(
        Kernel("shape/copy_many.cu", f"copy_many<{dtype.ctype}, {vec}, {unroll}, {capacity}>"),
        rounds * starts[-1],
        words.THREADS,
        struct(
            *members,
            Packed(bytes(unused * len(members[0].data)), 8),
            i32(*starts, *[starts[-1]] * unused),
        ),
        overlaps=follows,
    )
