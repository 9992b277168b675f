"""Plans a grouped product whose experts are GGUF blocks."""

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import float32
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.moe.groups import Groups, Routing
from baracuda_core.families.moe.product import grouped_product, product_on_host
from baracuda_core.families.quant import many_rows
from baracuda_core.families.quant.gguf import GgufMatrix
from baracuda_core.families.quant.gguf_blocks import block_of, decode_on_host
from baracuda_core.families.quant.schedule import MOST_FEW_ROWS, schedule
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.alignment import has_aligned_rows
from baracuda_core.schedules.product.epilogue import Finish, Sums
from baracuda_core.schedules.product.launch import launch, require_small
from baracuda_core.schedules.product.loaders import tma_loader
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling

_SLAB_BYTES = 2**29


def packed_product(
    p: Builder, output: Ref, x: Ref, experts: Ref, format: str, groups: Groups, routing: Routing
) -> None:
    """As `grouped_product`, for experts (E, N, row bytes) and a `routing` that has sources."""
    count, columns, _ = experts.shape
    if not experts.size:
        weights = p.empty((count, columns, x.shape[1]), x.dtype)
        grouped_product(p, output, x, weights, groups, routing)
    elif p.on_host:

        def decode(blocks: Array) -> Array:
            return decode_on_host(blocks, format).reshape(columns, -1)

        product_on_host(p, output, x, experts, groups, routing, decode)
    elif block_of(format).weights == 1 and dtypes.as_dtype(format.lower()) is x.dtype:
        weights = p.dense(experts).view((count, columns, x.shape[1]), dtype=x.dtype)
        grouped_product(p, output, x, weights, groups, routing)
    else:
        experts = p.dense(experts)
        matrix, share = _stacked(p, experts, format), ceil_div(output.shape[0], count)
        many = matrix.traits and many_rows.serves(p, matrix, x.dtype, share)
        if many and (tiling := many_rows.tiling_for_groups(p, matrix, share)):
            _on_wgmma(p, output, x, matrix, tiling, groups, routing)
        elif (
            matrix.traits
            and share <= MOST_FEW_ROWS[x.dtype.itemsize]
            and not p.prefer.batch_invariant
        ):
            _few_rows(p, output, x, matrix, groups, routing)
        else:
            _in_slabs(p, output, x, experts, format, groups, routing)


def _stacked(p: Builder, experts: Ref, format: str) -> GgufMatrix:
    count, columns, row_bytes = experts.shape
    return GgufMatrix(p, experts.reshape(count * columns, row_bytes), format)


def _on_wgmma(
    p: Builder,
    output: Ref,
    x: Ref,
    matrix: GgufMatrix,
    tiling: Tiling,
    groups: Groups,
    routing: Routing,
) -> None:
    rows, columns = output.shape
    require_small(rows)
    loader = tma_loader(p, [p.ops.index_select(x, 0, routing.sources)], tiling.columns, False)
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
    p: Builder, output: Ref, x: Ref, matrix: GgufMatrix, groups: Groups, routing: Routing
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


def _in_slabs(
    p: Builder, output: Ref, x: Ref, experts: Ref, format: str, groups: Groups, routing: Routing
) -> None:
    """A few experts at a time are decoded for the dense kernels."""
    (count, columns, _), depth = experts.shape, x.shape[1]
    step = ceil_div(count, ceil_div(count * columns * depth * x.dtype.itemsize, _SLAB_BYTES))
    x, routing = p.ops.index_select(x, 0, routing.sources), routing._replace(sources=None)
    top = p.workspace_top
    for first in range(0, count, step):
        some = experts.narrow(0, first, min(step, count - first))
        slab = p.empty((some.shape[0], columns, depth), x.dtype)
        _stacked(p, some, format).decode(p, slab.view((some.shape[0] * columns, depth)))
        grouped_product(p, output, x, slab, groups.part(first, some.shape[0]), routing)
        p.workspace_top = top
