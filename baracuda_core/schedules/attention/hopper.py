"""Plans the warp-specialised kernels of attention/forward.cu and backward.cu."""

from math import gcd
from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.tensor_map import FAR, ragged_axes, tensor_map
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.ir.nodes import TRUE
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.alignment import suits_tma
from baracuda_core.schedules.attention.problem import (
    Attention,
    Results,
    Side,
    Upstream,
    has_large_scores,
    rows,
)
from baracuda_core.schedules.formulas import reduce
from baracuda_core.schedules.product.tiling import Tiling

_PANEL, _KEYS, _WARPS = 64, 128, 8  # a box's columns; a backward task's keys, and its warps
_WIDEST = 256
_SECTION_BYTES = 24 << 20  # of L2


def serves(p: Builder, a: Attention) -> bool:
    if p.gpu.arch != "sm_90a" or a.q.dtype.itemsize != 2 or max(a.sizes) > _WIDEST:
        return False
    return bool(a.q.size and a.k.size and a.v.size)


def _sizes(a: Attention) -> tuple[int, ...]:
    return tuple(ceil_div(size, 32) * 32 for size in a.sizes)


def _mappable(p: Builder, ref: Ref) -> Ref:
    """Broadcast heads and batch entries are read in place."""
    forwards = suits_tma(ref.select(0, 0).select(0, 0)) and min(ref.strides[:2]) >= 0
    return ref if forwards else p.dense(ref)


def _boxes(ref: Ref, lines: int) -> Packed:
    """HeadBoxes."""
    strides = [step if n > 1 else 0 for step, n in zip(ref.strides[:3], ref.shape)]
    unit = gcd(*strides) or VECTOR_BYTES
    steps = [strides[0] // unit, strides[1] // unit, strides[2] // unit or 1]
    extent = sum(step * (n - 1) for step, n in zip(steps, ref.shape)) + steps[2]
    if extent >= 2 * FAR:
        raise Refused("its strides have so small a common divisor that TMA cannot reach all rows")
    axes = ragged_axes(ref, ref.shape[3], steps[2] * unit, extent, unit)
    return struct(tensor_map(ref, *axes, (_PANEL, lines, 1), 2 * _PANEL), i32(*steps))


class _Tiles(NamedTuple):
    """As in tasks.cuh."""

    lanes: int
    tiles: int
    heads: int
    head_step: int

    @staticmethod
    def of(a: Attention, side: Side, height: int, head_step: int = 1) -> "_Tiles":
        heads = a.heads // head_step
        if side.offsets:
            made = _Tiles(heads, side.rows // height + a.batch, heads, head_step)
        else:
            made = _Tiles(a.batch * heads, ceil_div(side.rows, height), heads, head_step)
        if made.count * _WARPS >= FAR:
            raise Refused("it has too many tiles")
        return made

    @property
    def count(self) -> int:
        return self.lanes * self.tiles

    def schedule(self, lane_bytes: int, counter: Ref | None) -> Packed:
        """In sections of about equal size."""
        sections = ceil_div(self.lanes, max(_SECTION_BYTES // max(lane_bytes, 1), 1))
        return struct(i32(*self, ceil_div(self.lanes, sections)), counter)


class ForwardTiling(NamedTuple):
    consumers: int
    step: int
    holds_queries: bool


def forward_tiling(p: Builder, a: Attention) -> ForwardTiling:
    """Only the step decides a row's bits, and it does not depend on any length."""
    (qk, v), length = _sizes(a), a.queries.longest
    plain = not (a.mods.score or a.mods.mask is not TRUE or a.drop_rate or a.page_table)
    step = 128 if qk + v <= 256 else 96 if qk + v <= 384 else 80
    if not plain and qk + v > 256:
        step = 64
    consumers = 1 if length <= 64 else 2
    # With narrow heads the softmax takes as long as the products, and a third consumer covers it.
    if plain and qk + v <= 128 and ceil_div(length, 192) * 192 <= 1.15 * length:
        consumers = 3
    return ForwardTiling(consumers, step, plain and consumers < 3 and qk + v <= 256)


def forward(p: Builder, a: Attention, results: Results, needed: Ref | None = None) -> None:
    """With `needed`, a bool on the device, the kernel does its work only if that is set."""
    consumers, step, holds_queries = forward_tiling(p, a)
    block, height = Tiling(64, step, consumers), 64 * consumers
    numbers = ", ".join(map(str, (step, *_sizes(a), int(holds_queries))))
    tiling = f"ForwardTiling<{a.q.dtype.ctype}, {block.roles(p.gpu)}, {numbers}>"
    if a.page_table:
        loader = f"PagedRows<{a.k.dtype.ctype}>"
        keys = [struct(rows(ref), i32(size)) for ref, size in zip((a.k, a.v), a.sizes)]
    else:
        loader, keys = "HeadBoxes<true>", [_boxes(_mappable(p, ref), step) for ref in (a.k, a.v)]
    tiles, bound = _Tiles.of(a, a.queries, height), a.bound(p, a.coverage(p, (height, step)))
    draws = tiles.count > p.gpu.processors and not needed
    lane_bytes = a.keys.longest * sum(a.sizes) * a.k.dtype.itemsize // a.group
    schedule = tiles.schedule(lane_bytes, p.zeros((1,), dtypes.int32) if draws else None)
    p.launch(
        bound.kernel("forward", "attention_forward", tiling, loader),
        min(tiles.count, p.gpu.processors),
        block.threads,
        bound.argument,
        struct(_boxes(_mappable(p, a.q), height), *keys, schedule),
        results.argument,
        needed,
        shared_bytes=block.shared_bytes(p.gpu),
    )


class BackwardTiling(NamedTuple):
    step: int
    bulk: bool


def backward_tiling(a: Attention) -> BackwardTiling:
    qk, v = (ceil_div(size, _PANEL) * _PANEL for size in a.sizes)
    if qk + v <= 128 and not (a.mods.score or a.drop_rate):
        return BackwardTiling(128, True)
    if qk == 256 or qk + v > 384:
        return BackwardTiling(48 if qk % 128 == 0 else 32, False)
    return BackwardTiling(64, qk + v <= 256 and qk <= 128)


def _members(p: Builder, a: Attention) -> int:
    """A task takes all the heads of a group, unless that leaves too few tasks to share out."""
    counts = [n for n in range(a.group, 0, -1) if a.group % n == 0]
    if p.prefer.batch_invariant:
        return a.group
    enough = (n for n in counts if _Tiles.of(a, a.keys, _KEYS, n).count >= 1.9 * p.gpu.processors)
    return next(enough, 1)


def backward(p: Builder, a: Attention, up: Upstream, grads: list[Ref], ordered: bool) -> None:
    """If `ordered`, dq's sums have a fixed order."""
    (qk, v), (step, bulk), block = _sizes(a), backward_tiling(a), Tiling(64, _KEYS)
    a = a._replace(**{name: _mappable(p, getattr(a, name)) for name in "qkv"})
    exact, needed = Results(None, up.lse, up.mass), None
    if not up.mass:  # the forward pass runs again if an lse is so large that it has lost the mass
        exact = Results(None, *(p.empty(up.lse.shape, dtypes.float32) for _ in range(2)))
        forward(p, a, exact, needed := has_large_scores(p, up.lse))

    passes = [(1, 1)] if max(qk, v) <= 128 else [(0, 1), (1, 0)]
    counters, records = p.empty((len(passes),), dtypes.int32), _Tiles.of(a, a.queries, step)
    sums = struct(
        i32(*records),
        p.empty((records.count, 3 * step + 4), dtypes.float32),
        p.empty((records.count, step, ceil_div(qk, _PANEL) * _PANEL), dtypes.float32),
        p.empty((records.count, _WARPS), dtypes.int32) if ordered else None,
    )
    bound, around = a.bound(p), f"QuerySums<{step}, {qk}>"

    def launch_over_queries(template: str, *arguments: Packed | Ref) -> None:
        kernel = bound.kernel("query_passes", template, around)
        p.launch(kernel, records.count, 32 * _WARPS, bound.argument, sums, *arguments)

    given = struct(*map(rows, (up.grad, up.output, up.grad_lse, up.lse, *exact[1:])), needed)
    launch_over_queries("open_backward", given, counters, i32(len(passes)))

    members, coverage = _members(p, a), a.coverage(p, (step, _KEYS))
    tiles, parts = _Tiles.of(a, a.keys, _KEYS, members), grads[1:]
    if members < a.group:
        blank = p.zeros if a.keys.offsets or a.keys.lengths else p.empty
        parts = [blank((x.shape[0], tiles.heads, *x.shape[2:]), dtypes.float32) for x in parts]
    boxes = [_boxes(a.q, step), _boxes(_mappable(p, up.grad), step)]
    boxes += [_boxes(ref, _KEYS) for ref in (a.k, a.v)]
    lane_bytes = a.queries.longest * members * (6 * qk + 2 * v)
    for k, (for_k, for_v) in enumerate(passes):
        numbers = ", ".join(map(str, (step, qk, v, for_k, for_v, int(bulk and not ordered))))
        tiling = f"BackwardTiling<{a.q.dtype.ctype}, {block.roles(p.gpu)}, {numbers}>"
        own = a.bound(p, coverage, with_terms=bool(for_k))
        p.launch(
            own.kernel("backward", "attention_backward", tiling, parts[0].dtype.ctype),
            min(tiles.count, p.gpu.processors),
            block.threads,
            own.argument,
            struct(
                *boxes,
                tiles.schedule(lane_bytes, counters.narrow(0, k, 1)),
                sums,
                *map(rows, parts),
            ),
            shared_bytes=block.shared_bytes(p.gpu),
        )
    launch_over_queries("close_backward", rows(grads[0]))
    for part, grad in zip(parts, grads[1:]):
        if part is not grad:
            shape = *grad.shape[:2], a.group // members, *grad.shape[2:]
            reduce(p, SUM, "x", [2], grad, x=part.reshape(*shape))
