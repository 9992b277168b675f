"""Many copies in few launches."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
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
    if len(sizes) == 1 and steps[0][0] > 1:  # a column
        sizes, steps = [1, *sizes], [[1, *side] for side in steps]
    if steps[1][0] != 1 and source.nbytes > _SMALL_BYTES:
        return None
    return _Part(target, source, [*sizes, 1][:2], [*steps[0], 0][:2], [*steps[1], 0][:2])


def copy_many(p: Builder, pairs: Sequence[tuple[Ref, Ref]]) -> None:
    """Copies each (target, source), of one shape. All targets have one dtype."""
    parts = []
    for target, source in pairs:
        if not target.size:
            continue
        if not (p.on_host or p.fusing) and (part := _as_part(target, source)):
            parts.append(part)
        else:
            p.copy(target, source)
    if _fill_short_rows(parts):
        return _interleave(p, parts)
    by_width = defaultdict(list)
    for part in parts:
        by_width[part.width].append(part)
    if parts and sum(part.source.nbytes for part in parts) <= _SMALL_BYTES:
        by_width = defaultdict(list, {min(by_width): parts})
    for vec, group in by_width.items():
        for start in range(0, len(group), _CAPACITIES[-1]):
            _launch(p, group[start : start + _CAPACITIES[-1]], vec, start > 0)


def _fill_short_rows(parts: list[_Part]) -> bool:
    """Whether the targets lie side by side, and make a dense matrix whose rows fit a block."""
    if not 1 < len(parts) <= _CAPACITIES[-1] or parts[0].target.align < VECTOR_BYTES:
        return False
    length, itemsize = sum(part.sizes[0] for part in parts), parts[0].target.dtype.itemsize
    return length <= words.THREADS * min(part.width for part in parts) and all(
        a.target_strides == b.target_strides == [1, length]
        and (a.target.slot, a.sizes[1]) == (b.target.slot, b.sizes[1])
        and a.target.offset + a.sizes[0] * itemsize == b.target.offset
        for a, b in pairwise(parts)
    )


def _instance(
    name: str, parts: list[_Part], vec: int, unroll: int, starts: list[int]
) -> tuple[Kernel, Packed]:
    """The kernel, and its Copies."""
    capacity = next(n for n in _CAPACITIES if n >= len(parts))
    members, unused = [part.argument(vec) for part in parts], capacity - len(parts)
    ctype, gap = words.raw(parts[0].target.dtype).ctype, bytes(unused * len(members[0].data))
    kernel = Kernel("shape/copy_many.cu", f"{name}<{ctype}, {vec}, {unroll}, {capacity}>")
    return kernel, struct(*members, Packed(gap, 8), i32(*starts, *[starts[-1]] * unused))


def _interleave(p: Builder, parts: list[_Part]) -> None:
    vec = min(part.width for part in parts)
    nbytes = vec * parts[0].target.dtype.itemsize
    starts = [0, *accumulate(part.sizes[0] // vec for part in parts)]
    rows, staged = words.THREADS // starts[-1], nbytes < 8
    rows -= rows % 4 * (rows > 4)  # each store of the block then starts a 32-byte sector
    unroll = (16 if staged else 32) // nbytes
    kernel, copies = _instance("interleave", parts, vec, unroll, starts)
    tile_bytes = rows * unroll * starts[-1] * nbytes if staged else 0
    blocks = ceil_div(parts[0].sizes[1], rows * unroll)
    p.launch(kernel, blocks, (starts[-1], rows), copies, shared_bytes=tile_bytes)


def _launch(p: Builder, parts: list[_Part], vec: int, follows: bool) -> None:
    unroll = words.unroll(vec * parts[0].target.dtype.itemsize)
    blocks = [ceil_div(prod(part.sizes), vec * unroll * words.THREADS) for part in parts]
    rounds = ceil_div(sum(blocks), _BLOCKS_A_ROUND)
    starts = [0, *accumulate(ceil_div(count, rounds) for count in blocks)]
    kernel, copies = _instance("copy_many", parts, vec, unroll, starts)
    p.launch(kernel, rounds * starts[-1], words.THREADS, copies, overlaps=follows)
