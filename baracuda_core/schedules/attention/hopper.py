"""Plans the warp-specialised kernels of attention/forward.cu and backward.cu."""

from math import gcd
from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP
from baracuda_core.backends.tensor_map import FAR, ragged_axes, tensor_map
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.ir.reducers import SUM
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

_PANEL, _ROWS, _WARPS = 64, 128, 8  # a box's columns; a backward task's rows, and its warps
WIDEST = 256
_STEP_OVERHEAD = 32  # as many keys
_SECTION_BYTES = 24 << 20  # of L2


def serves(p: Builder, a: Attention) -> bool:
    if p.gpu.arch != "sm_90a" or a.q.dtype.itemsize != 2 or max(a.sizes) > WIDEST:
        return False
    return bool(a.q.size and a.k.size and a.v.size and a.batch and a.keys.rows)


def _sizes(a: Attention) -> tuple[int, ...]:
    return tuple(ceil_div(size, 32) * 32 for size in a.sizes)


def _mappable(p: Builder, ref: Ref) -> Ref:
    """Broadcast heads and batch entries are read in place."""
    forwards = min(ref.strides[:2]) >= 0 and (ref.strides[2] > 0 or ref.shape[2] == 1)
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
        if made.total * _WARPS >= FAR:
            raise Refused("it has too many tiles")
        return made

    @property
    def total(self) -> int:
        return self.lanes * self.tiles

    def schedule(self, section: int, counter: Ref | None) -> Packed:
        """In equal sections of at most so many lanes."""
        sections = ceil_div(self.lanes, max(section, 1))
        return struct(i32(*self, ceil_div(self.lanes, sections)), counter)


def _lanes_in_l2(a: Attention) -> int:
    """Query heads whose keys and values it holds."""
    return _SECTION_BYTES * a.group // (a.keys.longest * sum(a.sizes) * a.k.dtype.itemsize)


class ForwardTiling(NamedTuple):
    consumers: int
    step: int
    holds_queries: bool
    blocks: int = 1  # on an SM


def forward_tiling(p: Builder, a: Attention) -> ForwardTiling:
    """Only the step decides a row's bits."""
    width, queries, keys = sum(_sizes(a)), a.queries.longest, a.keys.longest
    plain, full, met = a.is_plain and not a.page_table, a.is_full, a.keys_met
    if plain and queries <= 64 and width <= 256 and not p.prefer.batch_invariant:
        return ForwardTiling(1, 64, False, 2)
    steps: tuple[int, ...] = (128,) if width <= 256 else (64,)
    if plain and width > 256:
        steps = (96,) if width <= 384 else (80,)
    elif plain and not p.prefer.batch_invariant:
        steps += (112,) * (full and keys < 512) + (176,) * (width > 128 and (full or met >= 4096))
    step = min(steps, key=lambda step: ceil_div(met, step) * (step + _STEP_OVERHEAD))
    consumers = 1 if queries <= 64 else 2
    # With narrow heads the softmax takes as long as the products, and a third consumer covers it.
    if plain and width <= 128 and met >= 1024 and ceil_div(queries, 192) * 192 <= 1.08 * queries:
        consumers = 3
    return ForwardTiling(consumers, step, plain and consumers < 3 and width <= 128)


def _key_loaders(p: Builder, a: Attention, step: int) -> tuple[str, list[Packed]]:
    """Their type, and those of the keys and the values."""
    lines = gcd(a.k.shape[2], step) if a.page_table else step
    if lines % 16 or a.k.dtype is not a.q.dtype:
        loaders = [struct(rows(ref), i32(size)) for ref, size in zip((a.k, a.v), a.sizes)]
        return f"PagedRows<{a.k.dtype.ctype}>", loaders
    loaders = [_boxes(_mappable(p, ref), lines) for ref in (a.k, a.v)]
    return f"PagedBoxes<{lines}>" if a.page_table else "HeadBoxes<true>", loaders


def forward(p: Builder, a: Attention, results: Results, needed: Ref | None = None) -> None:
    """With `needed`, a bool on the device, the kernel does its work only if that is set."""
    consumers, step, holds_queries, blocks = forward_tiling(p, a)
    block, height = Tiling(64, step, consumers, blocks=blocks), 64 * consumers
    numbers = ", ".join(map(str, (step, *_sizes(a), int(holds_queries))))
    tiling = f"ForwardTiling<{a.q.dtype.ctype}, {block.roles(p.gpu)}, {numbers}>"
    loader, keys = _key_loaders(p, a, step)
    tiles, bound = _Tiles.of(a, a.queries, height), a.bound(p, a.coverage(p, (height, step)))
    draws = tiles.total > block.resident(p.gpu) and not needed
    schedule = tiles.schedule(_lanes_in_l2(a), p.zeros((1,), dtypes.int32) if draws else None)
    p.launch(
        bound.kernel("forward", "attention_forward", tiling, loader),
        min(tiles.total, block.resident(p.gpu)),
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
    launches: tuple[str, ...]  # the gradients that each makes


def backward_tiling(a: Attention, ordered: bool) -> BackwardTiling:
    qk, v = (ceil_div(size, _PANEL) * _PANEL for size in a.sizes)
    if max(qk, v) > 128:
        step = 64 if qk + v <= 320 else 48
        # Short tasks lose more by their sums of dq than by two more products. Two consumers cannot
        # share a step of 48 queries.
        apart = ordered or (step == 48 and (qk % 128 or a.keys_met <= 1024))
        return BackwardTiling(step, False, ("v", "k", "q") if apart else ("v", "kq"))
    short = a.queries.longest <= 64 and not ordered  # a fixed order must not depend on the lengths
    step = 128 if qk + v <= 128 and not (short or a.mods.score or a.drop_rate) else 64
    return BackwardTiling(step, True, ("kv", "q") if ordered else ("kvq",))


def _members(p: Builder, a: Attention) -> int:
    """The heads of a group that one task takes. Several spare a pass over their parts of dk and dv.
    But unless all tasks keep in step, their queries and sums then overflow L2."""
    if p.prefer.batch_invariant or not a.is_full or a.keys.offsets or a.keys.lengths:
        return 1
    counts = [n for n in range(a.group, 0, -1) if a.group % n == 0]
    enough = (n for n in counts if _Tiles.of(a, a.keys, _ROWS, n).total >= 4 * p.gpu.processors)
    return next(enough, 1)


def _in_parts(p: Builder, a: Attention, grad: Ref, parts: int) -> Ref:
    """As `grad`, with so many heads for each of its own."""
    batch, heads, length, size = grad.shape
    made = p.empty((batch, length, heads * parts, size), grad.dtype)
    return a.cleared_outside(p, made, a.keys).permute(0, 2, 1, 3)


def _key_lanes(p: Builder, a: Attention) -> int:
    """Enough that a section ends evenly, but so few that neighbouring tasks run together."""
    return min(4 * p.gpu.processors // ceil_div(a.keys.longest, _ROWS), 16)


def _launch_backward(
    p: Builder,
    a: Attention,
    up: Upstream,
    tiling: BackwardTiling,
    wanted: str,
    sums: Packed,
    counter: Ref,
    targets: list[Ref],
) -> None:
    """`targets` are dq, and dk and dv with a head for each task of a group."""
    block, step, (qk, v), of_keys = Tiling(64, _ROWS), tiling.step, _sizes(a), wanted != "q"
    met, held = (a.q, up.grad), (a.k, a.v)
    if of_keys:
        members = a.heads // targets[1].shape[1]
        tiles, coverage = _Tiles.of(a, a.keys, _ROWS, members), a.coverage(p, (step, _ROWS))
        section = _key_lanes(p, a)
    else:
        met, held = held, met
        tiles, coverage = _Tiles.of(a, a.queries, _ROWS), a.coverage(p, (_ROWS, step))
        section = _lanes_in_l2(a)
    results = targets[1:] if of_keys else targets[:1] * 2
    numbers = step, qk, v, *(int(name in wanted) for name in "qkv"), int(tiling.bulk)
    types = ", ".join(map(str, (a.q.dtype.ctype, block.roles(p.gpu), *numbers)))
    bound = a.bound(p, coverage, with_terms="k" in wanted)
    boxes = *(_boxes(ref, step) for ref in met), *(_boxes(ref, _ROWS) for ref in held)
    p.launch(
        bound.kernel("backward", "attention_backward", f"BackwardTiling<{types}>"),
        min(tiles.total, p.gpu.processors),
        block.threads,
        bound.argument,
        struct(*boxes, tiles.schedule(section, counter), sums, *map(rows, results)),
        shared_bytes=block.shared_bytes(p.gpu),
    )


def backward(p: Builder, a: Attention, up: Upstream, grads: list[Ref], ordered: bool) -> None:
    """If `ordered`, dq's sums have a fixed order."""
    a = a._replace(q=_mappable(p, a.q), k=_mappable(p, a.k), v=_mappable(p, a.v))
    up = up._replace(grad=_mappable(p, up.grad))
    exact, needed = Results(None, up.lse, up.mass), None
    if not up.mass:  # the forward pass runs again if an lse is so large that it has lost the mass
        exact = Results(None, *(p.empty(up.lse.shape, dtypes.float32) for _ in range(2)))
        forward(p, a, exact, needed := has_large_scores(p, up.lse))

    step, _, launches = tiling = backward_tiling(a, ordered)
    tiles, qk, adds = _Tiles.of(a, a.queries, step), _sizes(a)[0], "q" not in launches
    sums = struct(
        i32(*tiles),
        p.empty((tiles.total, 3 * step + 4), dtypes.float32),
        p.empty((tiles.total, step, ceil_div(qk, _PANEL), _PANEL), dtypes.float32)
        if adds
        else None,
    )

    bound = a.bound(p)

    def launch_over_queries(template: str, *arguments: Packed | Ref) -> None:
        kernel = bound.kernel("query_passes", template, f"QuerySums<{step}, {qk}>")
        p.launch(kernel, tiles.total, WARP * _WARPS, bound.argument, sums, *arguments)

    counters = p.empty((len(launches),), dtypes.int32)
    given = struct(*map(rows, (up.grad, up.output, up.grad_lse, up.lse, *exact[1:])), needed)
    launch_over_queries("open_backward", given, counters, i32(len(launches)))
    targets, parts = [*grads], a.group // _members(p, a)
    if parts > 1:
        targets[1:] = (_in_parts(p, a, grad, parts) for grad in grads[1:])
    for k, wanted in enumerate(launches):
        _launch_backward(p, a, up, tiling, wanted, sums, counters.narrow(0, k, 1), targets)
    if adds:
        launch_over_queries("close_backward", rows(grads[0]))
    for target, grad in zip(targets, grads):
        if target is not grad:
            by_heads = target.permute(0, 2, 1, 3)
            split = by_heads.reshape(*by_heads.shape[:2], grad.shape[1], parts, grad.shape[3])
            reduce(p, SUM, "x", [2], grad, x=split.permute(0, 2, 3, 1, 4))
