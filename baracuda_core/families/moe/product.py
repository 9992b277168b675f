"""Plans a grouped product, by the tile layer or by NumPy."""

from collections.abc import Callable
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
from baracuda_core.schedules.product.dense import WITHOUT_WGMMA, few_rows_tiling
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling

_FEW_ROWS = 32  # to a group
_STATIC_WAVES = 2  # in which blocks drift too little to pay for clearing a counter


def _tiling(p: Builder, a: Ref, b: Ref, output: Ref, groups: int, routing: Routing) -> Tiling:
    rows, columns = output.shape[-2:]
    if a.dtype is dtypes.float32 or not loaders.has_tma(p):
        return WITHOUT_WGMMA
    if output.ndim == 3:  # few steps make a tile, so its epilogue must be hidden
        width = 192 if -columns % 192 < columns / 8 else 128
        return Tiling(128, width, ping_pong=True, cluster=(2, 1))
    if rows <= _FEW_ROWS * groups:
        return few_rows_tiling(p.gpu, b, min(rows, groups), columns)
    if routing.targets or -columns % 256 <= -columns % 192:  # 192 sums leave no room to scatter
        return Tiling(64, 256)
    return Tiling(128, 192, ping_pong=True)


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


def grouped_product(
    p: Builder, output: Ref, a: Ref, b: Ref, groups: Groups, routing: Routing
) -> None:
    """a (M, K) times the transpose of b.

    If b is (G, N, K), the groups divide the rows. If it is (N, K), they divide K, and the output is
    (G, M, N).
    """
    if p.on_host:
        product_on_host(p, output, a, b, groups, routing, _widened)
        return
    by_depth, count = b.ndim == 2, groups.ends.size
    (rows, columns), depth = output.shape[-2:], a.shape[1]
    require_small(depth)
    tiling = _tiling(p, a, b, output, count, routing)
    down, across = tiling.cluster
    # A group may start anywhere, so the axis that is divided must be the one between lines.
    right = loaders.loader(p, b, tiling.columns, by_depth or loaders.is_mn_major(b), down, by_depth)
    streams = tiling.blocks > 1
    if routing.sources and loaders.has_tma(p) and not streams:  # TMA is faster, but cannot gather
        a, routing = p.ops.index_select(a, 0, routing.sources), routing._replace(sources=None)
    if routing.sources or streams:  # a few rows come faster by cp.async than in TMA's boxes
        left = loaders.copy_loader(p, a, tiling.height, False, True, routing.sources)
    else:
        left = loaders.loader(p, a, tiling.height, by_depth, across, True)
    if by_depth:
        argument = struct(groups.argument(p, depth), i32(rows, columns))
        part = Part(f"tile::DepthGroups<{tiling.grid}>", argument)
        scheduler = Scheduler(part, count * tiling.clusters(rows, columns))
    else:
        argument = struct(groups.argument(p, rows), routing.targets, i32(columns, depth))
        most = groups.most_tiles(rows, down * tiling.height)
        most *= ceil_div(columns, across * tiling.columns)
        part = Part(f"tile::RowGroups<{tiling.grid}>", argument)
        if (
            loaders.has_tma(p)
            and depth
            and not streams
            and most > _STATIC_WAVES * tiling.resident(p.gpu)
        ):
            taken = p.zeros((1,), dtypes.int32)
            part = Part(f"tile::DynamicRowGroups<{tiling.grid}>", struct(argument, taken))
        scheduler = Scheduler(part, most, True, bool(routing.targets))
    mainloop = dense_mainloop(mma(p, a.dtype, tiling.rows, tiling.columns), left, right)
    launch(p, DENSE, tiling, mainloop, scheduler, _epilogue(output, groups, routing))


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
