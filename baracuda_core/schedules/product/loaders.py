"""A product's operands, as tile/loaders.cuh takes them."""

from collections.abc import Sequence

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.tensor_map import FAR, ragged_axes, tensor_map
from baracuda_core.base.geometry import replaced
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.schedules.alignment import (
    has_aligned_rows,
    has_whole_packs,
    in_whole_packs,
    suits_tma,
)
from baracuda_core.schedules.product.tiling import Part

LINE_BYTES = 128


def has_tma(p: Builder) -> bool:
    """And wgmma."""
    return p.gpu.arch == "sm_90a"


def _grouping(lines: Ref, ragged: bool) -> str:
    stacked = lines.ndim == 3 and lines.shape[0] > 1 and lines.strides[0]
    return "tile::kRagged" if ragged else "tile::kStacked" if stacked else "tile::kWhole"


def _distinct(lines: Ref) -> Ref:
    """A matrix that all groups share, only once."""
    return lines.select(0, 0) if lines.ndim == 3 and not lines.strides[0] else lines


def can_map(lines: Ref) -> bool:
    return has_aligned_rows(lines) and suits_tma(_distinct(lines))


def boxes(lines: Ref, width: int, height: int, swizzle: int, ragged: bool = False) -> Part:
    """Boxes, of a matrix or a stack of them that `can_map`. The ctype is its Grouping."""
    lines = _distinct(lines)
    count, length = lines.shape[-2:]
    # An axis of length 1 may have any stride, but TMA takes only whole chunks.
    *outer, step, _ = (s if n > 1 else VECTOR_BYTES for s, n in zip(lines.strides, lines.shape))
    groups, apart = (lines.shape[0], outer[0]) if outer else (1, step)
    sizes, strides = [length, count, groups], [step, apart]
    if ragged:
        if count > FAR:
            raise Refused("groups divide more than 2^30 lines")
        sizes, strides = ragged_axes(lines, length, step, count, step)
    return Part(
        _grouping(lines, ragged), tensor_map(lines, sizes, strides, (width, height, 1), swizzle)
    )


def is_mn_major(operand: Ref) -> bool:
    """Whether an operand (..., side, k) is best read with lines along its side."""
    return (
        operand.dtype.itemsize > 1
        and not has_aligned_rows(operand)
        and has_aligned_rows(operand.mT)
    )


def interleaved(pair: Sequence[Ref], axis: int) -> Ref | None:
    """The tensor whose even and odd elements along a dense `axis` they are, if there is one."""
    if len(pair) != 2:
        return None
    even, odd = pair
    alike = (even.slot, even.dtype, even.strides) == (odd.slot, odd.dtype, odd.strides)
    if not alike or even.strides[axis] != 2 or odd.offset != even.offset + even.dtype.itemsize:
        return None
    axis %= even.ndim
    return even.view(
        replaced(even.shape, axis, 2 * even.shape[axis]), replaced(even.strides, axis, 1)
    )


def _lines(p: Builder, operand: Ref, mn_major: bool, tma: bool) -> Ref:
    lines = _distinct(operand.mT if mn_major else operand)
    if can_map(lines) if tma else has_whole_packs(lines):
        return lines
    packs = in_whole_packs(p, lines)
    packs = p.dense(packs) if tma and not can_map(packs) else packs
    return packs.narrow(-1, 0, lines.shape[-1])


def _ctype(kind: str, operand: Ref, side: int, mn_major: bool, *more: object) -> str:
    major = "tile::kMnMajor" if mn_major else "tile::kKMajor"
    return f"tile::{kind}<{', '.join(map(str, (operand.dtype.ctype, side, major, *more)))}>"


def tma_loader(
    p: Builder,
    parts: Sequence[Ref],
    side: int,
    mn_major: bool,
    sharers: int = 1,
    ragged: bool = False,
) -> Part:
    """Each of the `parts` is (side, k) or a stack, and is copied if it does not lie as asked. If
    `ragged`, groups divide its lines."""
    width = LINE_BYTES // parts[0].dtype.itemsize
    height = (width if mn_major else side) // sharers
    mapped = [boxes(_lines(p, x, mn_major, True), width, height, LINE_BYTES, ragged) for x in parts]
    (grouping,) = {part.ctype for part in mapped}
    ctype = _ctype("TmaLoader", parts[0], side, mn_major, grouping, sharers, len(parts))
    return Part(ctype, struct(*(part.argument for part in mapped)))


def _pitched(p: Builder, operand: Ref, mn_major: bool) -> tuple[Ref, Packed]:
    """Lines for cp.async, and the bytes from each to the next."""
    lines, size = _lines(p, operand, mn_major, False), operand.dtype.itemsize
    if lines.shape[-2] > 1 and not 0 <= lines.strides[-2] * size < 2**31:
        lines = in_whole_packs(p, p.dense(lines))
    pitch = lines.strides[-2] * size * (lines.shape[-2] > 1)
    if pitch >= 2**31:
        raise Refused("a matrix has rows of 2 GiB or more")
    return lines, i32(pitch)


def copy_loader(
    p: Builder,
    operand: Ref,
    side: int,
    mn_major: bool,
    ragged: bool = False,
    sources: Ref | None = None,
) -> Part:
    """The same by cp.async. `sources` names the line of each row."""
    lines, pitch = _pitched(p, operand, mn_major)
    argument = struct(lines, lines.strides[0], sources, pitch)
    return Part(_ctype("CopyLoader", operand, side, mn_major, _grouping(lines, ragged)), argument)


def depth_gather_loader(p: Builder, operand: Ref, side: int, sources: Ref) -> Part:
    """Depth k is column sources[k] of an operand (side, any)."""
    lines, pitch = _pitched(p, operand, True)
    argument = struct(lines, sources, pitch)
    return Part(f"tile::DepthGatherLoader<{operand.dtype.ctype}, {side}>", argument)


def loader(
    p: Builder, operand: Ref, side: int, mn_major: bool, sharers: int = 1, ragged: bool = False
) -> Part:
    """The best that the GPU has."""
    if has_tma(p) and operand.size:
        return tma_loader(p, [operand], side, mn_major, sharers, ragged)
    return copy_loader(p, operand, side, mn_major, ragged)
