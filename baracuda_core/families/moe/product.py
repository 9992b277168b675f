"""Plans a grouped product, by the tile layer or by NumPy."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.moe.groups import Groups, Routing, disordered
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.dense import WITHOUT_WGMMA, Product, few_rows_tiling
from baracuda_core.schedules.product.epilogue import (
    STRIP,
    Sums,
    epilogue_loop,
    with_interleaved_sums,
)
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling

Gathered = tuple[Ref, Ref | None]  # a matrix, and its row for each row of a product, or None

_FEW_ROWS = 32  # to a group
_PANEL = 64  # halves
_STATIC_WAVES = 2  # in which blocks drift too little to pay for clearing a counter
_GATHERED_COLUMNS = 4096  # of a result. With more, a copy that TMA can load pays for itself.


def on_wgmma(p: Builder, dtype: dtypes.DType) -> bool:
    return not p.on_host and loaders.has_tma(p) and dtype.itemsize == 2


def _least_columns(product: Product) -> int:
    """Of a tile. It has whole strips, and whole panels of an MN-major operand."""
    if any(ref.ndim < len(product.epilogue.shape) for ref in product.epilogue.targets):
        return STRIP
    if loaders.interleaved(product.b, 1):
        return _PANEL // 2
    return _PANEL if loaders.is_mn_major(product.b[0]) else 16


def _tiling(p: Builder, product: Product, groups: int, routing: Routing) -> Tiling:
    b, (_, rows, columns, _) = product.b, product.sizes
    if not on_wgmma(p, product.a.dtype):
        return WITHOUT_WGMMA
    count = len(b)
    if rows <= _FEW_ROWS * groups:
        tiling = few_rows_tiling(p.gpu, b[0], min(rows, groups), count * columns)
        return tiling._replace(columns=max(tiling.columns // count, _least_columns(product)))
    if count > 1:
        return Tiling(64, 256 // count)
    if len(product.matrices) > 1:  # a heavy epilogue, which ping-pong hides
        # Without staging, 192 sums would spill. L2 can feed narrow tiles where rows are gathered.
        staged = columns % 8 == 0 and all(ref.strides[-1] == 1 for ref in product.matrices)
        if routing.sources or not staged:
            return Tiling(128, 128, ping_pong=True, staging_bytes=64 << 10)
        if -columns % 192 <= columns / 16:
            return Tiling(128, 192, ping_pong=True, staging_bytes=48 << 10)
        return Tiling(64, 256)
    # 192 sums leave no room to scatter.
    if routing.targets or routing.sources or -columns % 256 <= -columns % 192:
        return Tiling(64, 256)
    return Tiling(128, 192, ping_pong=True)


def _depth_tiling(p: Builder, dtype: dtypes.DType, columns: int) -> Tiling:
    """Few steps make a tile, so its epilogue must be hidden."""
    if not on_wgmma(p, dtype):
        return WITHOUT_WGMMA
    width = 192 if -columns % 192 < columns / 8 else 128
    return Tiling(128, width, ping_pong=True, cluster=(2, 1))


def row_product(p: Builder, product: Product, groups: Groups, routing: Routing) -> None:
    """On a GPU. The groups divide the epilogue's rows, and each `b` is (G, N, K)."""
    a, b, (_, rows, columns, depth) = product.a, product.b, product.sizes
    require_small(depth)
    tiling = _tiling(p, product, groups.ends.size, routing)
    down, across = tiling.cluster
    mn_major, streams, epilogue = loaders.is_mn_major(b[0]), tiling.blocks > 1, product.epilogue
    if whole := loaders.interleaved(b, 1):
        right = loaders.loader(p, whole, 2 * tiling.columns, True, down)
        right = right._replace(ctype=f"tile::InterleavedLoader<{right.ctype}>")
        epilogue = with_interleaved_sums(epilogue)
    elif len(b) == 1:
        right = loaders.loader(p, b[0], tiling.columns, mn_major, down)
    else:
        right = loaders.tma_loader(p, b, tiling.columns, mn_major, down)
    if routing.sources or streams:  # a few rows come faster by cp.async than in TMA's boxes
        left = loaders.copy_loader(p, a, tiling.height, False, True, routing.sources)
    else:  # a group may start anywhere, so the axis that is divided is the one between lines
        left = loaders.loader(p, a, tiling.height, False, across, True)
    argument = struct(groups.argument(p, rows), routing.targets, i32(columns, depth))
    most = groups.most_tiles(rows, down * tiling.height)
    most *= ceil_div(columns, across * tiling.columns)
    part = Part(f"tile::RowGroups<{tiling.grid}>", argument)
    drifts = most > _STATIC_WAVES * tiling.resident(p.gpu) and tiling.cluster_size == 1
    if loaders.has_tma(p) and depth and not streams and drifts:
        taken = p.zeros((1,), dtypes.int32)
        part = Part(f"tile::DynamicRowGroups<{tiling.grid}>", struct(argument, taken))
    scheduler = Scheduler(part, most, True, bool(routing.targets))
    mainloop = dense_mainloop(mma(p, a.dtype, tiling.rows, len(b) * tiling.columns), left, right)
    launch(p, DENSE, tiling, mainloop, scheduler, epilogue, products=len(b))


def _depth_product(
    p: Builder, output: Ref, a: Ref, b: Ref, groups: Groups, sources: Ref | None
) -> None:
    (count, rows, columns), depth = output.shape, b.shape[1]
    require_small(depth)
    transposed = columns > 1 and output.strides[1] == 1 != output.strides[2]
    if transposed and not (sources and on_wgmma(p, a.dtype)):  # only TMA stores a transpose well
        a = p.ops.index_select(a.mT, 0, sources).mT if sources else a
        _depth_product(p, output.mT, b, a, groups, None)
        return
    epilogue = _epilogue(output.mT if transposed else output, groups, Routing())
    tiling = _depth_tiling(p, a.dtype, columns)
    down, across = tiling.cluster
    if sources:
        left = loaders.depth_gather_loader(p, a, tiling.height, sources)
    else:
        left = loaders.loader(p, a, tiling.height, True, across, True)
    right = loaders.loader(p, b, tiling.columns, True, down, True)
    argument = struct(groups.argument(p, depth), i32(rows, columns))
    part = Part(f"tile::DepthGroups<{tiling.grid}>", argument)
    scheduler = Scheduler(part, count * tiling.clusters(rows, columns))
    mainloop = dense_mainloop(mma(p, a.dtype, tiling.rows, tiling.columns), left, right)
    launch(p, DENSE, tiling, mainloop, scheduler, epilogue, transposed)


def _epilogue(output: Ref, groups: Groups, routing: Routing) -> Loop:
    y = Sums(dtypes.float32)
    if not routing.blanks:
        return epilogue_loop("y", [output], dtypes.float32, y=y)
    shape = groups.ends.size + 1, *output.shape  # each row is written by one group
    return epilogue_loop(
        f"(y{' * weight' if routing.weights else ''}) if group < count else y * blank",
        [output.broadcast_to(shape)],
        dtypes.float32,
        y=y,
        weight=routing.weights and routing.weights.unsqueeze(1),
        blank=routing.blanks.unsqueeze(1),
        group=Position(shape, 0),
        count=Exact(groups.ends.size),
    )


def gathered(p: Builder, a: Ref, sources: Ref | None, groups: Groups, columns: int) -> Gathered:
    """`a` and its `sources` or, if that is faster for products of `columns`, its rows in order."""
    if not sources or p.on_host or not loaders.has_tma(p) or columns <= _GATHERED_COLUMNS:
        return a, sources
    if on_wgmma(p, a.dtype) and sources.size <= _FEW_ROWS * groups.ends.size:
        return a, sources
    return p.ops.index_select(a, 0, sources), None


def grouped_product(
    p: Builder, output: Ref, a: Ref, b: Ref, groups: Groups, routing: Routing
) -> None:
    """a (M, K) times the transpose of b.

    If b is (G, N, K), the groups divide the rows. If it is (N, K), they divide K, and the output is
    (G, M, N). `routing.sources` picks from a along the axis that is divided.
    """
    if not output.size:
        return
    if p.on_host:
        product_on_host(p, output, a, [b], groups, routing, _widened)
    elif b.ndim == 2:
        _depth_product(p, output, a, b, groups, routing.sources)
    else:
        a, sources = gathered(p, a, routing.sources, groups, output.shape[1])
        product = Product(a, [b], _epilogue(output, groups, routing))
        row_product(p, product, groups, routing._replace(sources=sources))


def _widened(matrix: Array) -> Array:
    return cast(matrix, dtypes.float32)


def product_on_host(
    p: Builder,
    output: Ref,
    a: Ref,
    b: Sequence[Ref],
    groups: Groups,
    routing: Routing,
    decode: Callable[..., Array],
) -> None:
    """`decode` makes a float32 matrix of a group's part of each `b`. It sees no empty group."""
    fault, by_depth = disordered(p), output.ndim == 3
    length = b[0].shape[1] if by_depth else output.shape[0]

    def run(y: Array, x: Array, w: Sequence[Array], ends: Array, *routes: Array | None) -> None:
        spans = [slice(*pair) for pair in pairwise([0, *ends.tolist()])]
        if bad := [span.stop for span in spans if not span.start <= span.stop <= length]:
            raise fault.exception(bad[0])
        (sources, targets, weights, _), x = routes, _widened(x)
        y[...] = 0
        for group, span in enumerate(spans):
            picked = span if sources is None else sources[span]
            if by_depth:
                y[group] = cast(x[:, picked] @ decode(w[0][:, span]).T, output.dtype)
            elif span.start < span.stop:
                to = span if targets is None else targets[span]
                part = x[picked] @ decode(*(each[group] for each in w)).T
                y[to] = cast(part if weights is None else part * weights[to, None], output.dtype)

    p.host(run, output, a, (*b,), groups.ends, *routing)
