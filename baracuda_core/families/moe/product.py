"""Plans a grouped product, by the kernels of kernels_cu/moe/ or by NumPy."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import index_type
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.gemm.tiles import room_for_maps
from baracuda_core.families.moe.groups import Groups, Routing, disordered
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.alignment import (
    has_whole_packs,
    in_whole_packs,
    suits_tma,
)

_LINE_BYTES, _TILE_ALIGNMENT = 128, 1024
_RING_EXTRA_BYTES = 19 * 1024  # what persistent.cu keeps beside the stages


class _Engine(NamedTuple):
    ctype: str
    rows: int
    columns: int
    threads: int
    stages: int
    blocks: int  # on an SM

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.columns) * _LINE_BYTES + _TILE_ALIGNMENT


_FLOAT32 = _Engine("Lanes", 64, 64, 256, 3, 2)
# With few rows to a group the weights' traffic is all that counts: many blocks, much in flight.
_STREAMING = _Engine("Warps<32, 64, 1, 4>", 32, 64, 128, 6, 3)
_PORTABLE = _Engine("Warps<128, 128, 2, 4>", 128, 128, 256, 3, 2)
_HOPPER = _Engine("Warpgroups", 128, 256, 256, 4, 1)


def _engine(p: Builder, a: Ref, few_rows: bool) -> _Engine:
    if a.dtype is dtypes.float32:
        return _FLOAT32
    return _STREAMING if few_rows else _HOPPER if p.gpu.arch == "sm_90a" else _PORTABLE


def _factor(lines: Ref) -> Packed:
    """An axis of length 1 may have any stride, but TMA takes only whole chunks."""
    steps = [step if n > 1 else VECTOR_BYTES for step, n in zip(lines.strides, lines.shape)]
    return struct(lines, steps[-2], steps[0] if lines.ndim == 3 else 0)


def grouped_product(
    p: Builder, output: Ref, a: Ref, b: Ref, groups: Groups, routing: Routing
) -> None:
    """a (M, K) times the transpose of b, into a dense, aligned output.

    If b is (G, N, K), the groups divide the rows. If it is (N, K), they divide K, and the output is
    (G, M, N).
    """
    if p.on_host:
        product_on_host(p, output, a, b, groups, routing, _widened)
        return
    by_depth, count = b.ndim == 2, groups.ends.size
    (rows, columns), depth = output.shape[-2:], a.shape[1]
    engine = _engine(p, a, not by_depth and rows <= _STREAMING.rows * count)
    if by_depth:
        tiles = count * ceil_div(rows, engine.rows)
    else:
        tiles = groups.most_tiles(rows, engine.rows)
    tiles *= ceil_div(columns, engine.columns)
    if index_type([max(rows, columns, depth, tiles)]) != "i32":
        raise Refused("a side of the product has 2^31 elements or more")
    # A group may start anywhere, so the axis that is divided must be the one between lines.
    b_across = by_depth or (not has_whole_packs(b) and has_whole_packs(b.mT))
    b = in_whole_packs(p, b.mT if b_across else b)
    types, across = f"{a.dtype.ctype}, {output.dtype.ctype}", str(b_across).lower()
    sizes = struct(i32(rows, columns, depth))
    spans = groups.argument(p, depth if by_depth else rows)
    persistent = engine is _HOPPER and not by_depth and has_whole_packs(output)
    if persistent and suits_tma(a) and suits_tma(b):
        # TMA cannot gather.
        a = in_whole_packs(p, p.ops.index_select(a, 0, routing.sources) if routing.sources else a)
        blocks = min(tiles, p.gpu.processors)
        p.launch(
            Kernel("moe/persistent.cu", f"persistent_product<{types}, {across}>"),
            blocks,
            engine.threads + 32,
            *(output, _factor(a), _factor(b), sizes, spans, struct(*routing)),
            room_for_maps(p, blocks),
            shared_bytes=engine.shared_bytes + _RING_EXTRA_BYTES,
        )
        return
    a, down = in_whole_packs(p, a.mT if by_depth else a), str(by_depth).lower()
    classes = f"{types}, {engine.ctype}, {engine.stages}, {engine.blocks}, {down}, {across}"
    p.launch(
        Kernel("moe/grouped.cu", f"tiled_product<{classes}>"),
        tiles,
        engine.threads,
        *(output, _factor(a), _factor(b), sizes, spans, struct(*routing)),
        shared_bytes=engine.shared_bytes,
    )


def _widened(matrix: Array) -> Array:
    return cast(matrix, dtypes.float32)


def product_on_host(
    p: Builder,
    output: Ref,
    a: Ref,
    b: Ref,
    groups: Groups,
    routing: Routing,
    decode: Callable[[Array], Array],
) -> None:
    """`decode` makes float32 of one of b's matrices. It never sees those of empty groups."""
    fault, length = disordered(p), a.shape[1] if b.ndim == 2 else output.shape[0]

    def run(y: Array, x: Array, w: Array, ends: Array, *routes: Array | None) -> None:
        spans = [slice(*pair) for pair in pairwise([0, *ends.tolist()])]
        if bad := [span.stop for span in spans if not span.start <= span.stop <= length]:
            raise fault.exception(bad[0])
        (sources, targets, weights, _), x = routes, _widened(x)
        y[...] = 0
        for group, span in enumerate(spans):
            if w.ndim == 2:
                y[group] = cast(x[:, span] @ decode(w[:, span]).T, output.dtype)
            elif span.start < span.stop:
                to = span if targets is None else targets[span]
                part = x[span if sources is None else sources[span]] @ decode(w[group]).T
                y[to] = cast(part if weights is None else part * weights[to, None], output.dtype)

    p.host(run, output, a, b, groups.ends, *routing)
