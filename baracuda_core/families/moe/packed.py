"""Plans a grouped product that decodes quantised experts in its kernel."""

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import float32
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.moe.groups import Groups, Routing
from baracuda_core.families.quant import many_rows
from baracuda_core.families.quant.matrix import Matrix
from baracuda_core.families.quant.schedule import MOST_FEW_ROWS, schedule
from baracuda_core.schedules.alignment import has_aligned_rows
from baracuda_core.schedules.product.epilogue import Finish, Sums
from baracuda_core.schedules.product.launch import launch, require_small
from baracuda_core.schedules.product.loaders import tma_loader
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling


def packed_product(
    p: Builder, output: Ref, x: Ref, matrix: Matrix, groups: Groups, routing: Routing
) -> bool:
    """As `grouped_product`, for experts that lie one under the other in `matrix`. It is False, and
    plans nothing, if decoding them for a dense product is faster."""
    share = ceil_div(output.shape[0], groups.ends.size)
    if not matrix.traits:
        return False
    many = many_rows.serves(p, matrix, x.dtype, share)
    if many and (tiling := many_rows.tiling_for_groups(p, matrix, share)):
        _on_wgmma(p, output, x, matrix, tiling, groups, routing)
    elif share <= MOST_FEW_ROWS[x.dtype.itemsize] and not p.prefer.batch_invariant:
        _few_rows(p, output, x, matrix, groups, routing)
    else:
        return False
    return True


def _on_wgmma(
    p: Builder,
    output: Ref,
    x: Ref,
    matrix: Matrix,
    tiling: Tiling,
    groups: Groups,
    routing: Routing,
) -> None:
    rows, columns = output.shape
    require_small(rows)
    x = p.ops.index_select(x, 0, routing.sources) if routing.sources else x
    loader = tma_loader(p, [x], tiling.columns, False)
    inputs = Part(f"GroupRows<{loader.ctype}>", loader.argument)
    tiles = Part(
        f"ExpertTiles<tile::Grid<{tiling.columns}, {tiling.height}>>",
        struct(groups.argument(p, rows), None, i32(columns, matrix.k)),
    )
    most = groups.most_tiles(rows, tiling.columns) * ceil_div(columns, tiling.height)
    routed = Part(f"RoutedOutput<{output.dtype.ctype}>", struct(output, columns, struct(*routing)))
    sums = Sums(float32).part
    finish = Finish(
        f"using Formula = {routed.ctype};", "tile::Finish<i32, 1, 1, 16, 1, 1>", [routed, sums]
    )
    kernel = Kernel("moe/packed_tiles.cu", "quantized_product", matrix.prelude)
    mainloop = many_rows.mainloop(p, matrix, output.dtype, tiling, inputs)
    launch(p, kernel, tiling, mainloop, Scheduler(tiles, most), finish)


def _few_rows(
    p: Builder, output: Ref, x: Ref, matrix: Matrix, groups: Groups, routing: Routing
) -> None:
    (rows, columns), count = output.shape, groups.ends.size
    # A tile has room for an expert's fair share and half as much again, but not beyond x's rows.
    height = next_power_of_two(min(max(ceil_div(3 * rows, 2 * count), 8), x.shape[0]))
    chosen = schedule(p.gpu, matrix, columns * min(rows, count), x.dtype, height)
    x = x if has_aligned_rows(x) else p.dense(x)
    name = f"packed_product<{matrix.traits}, {x.dtype.ctype}, {chosen.ctype(p.gpu, matrix)}>"
    tiles = groups.most_tiles(rows, chosen.rows) * ceil_div(columns, chosen.tiling.outputs)
    p.launch(
        Kernel("moe/packed.cu", name, matrix.prelude),
        tiles * chosen.splits,
        chosen.tiling.threads,
        *(output, x, x.strides[0], matrix.argument(p), i32(columns)),
        *(groups.argument(p, rows), struct(*routing)),
        shared_bytes=chosen.shared_bytes(p.gpu),
        cluster=chosen.splits,
    )
