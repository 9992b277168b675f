"""Launches a kernel that stands on tile/product.cuh."""

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.layout import index_type
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.ir.loops import Loop
from baracuda_core.schedules.product.epilogue import Finish, finish
from baracuda_core.schedules.product.loaders import has_tma
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling

DENSE = Kernel("gemm/dense.cu", "dense_product")


def require_small(*sizes: int) -> None:
    if index_type([max(sizes)]) != "i32":
        raise Refused("a side of the product has 2^31 elements or more")


def mma(p: Builder, dtype: DType, rows: int, columns: int) -> str:
    """The best of tile/mma.cuh for floats."""
    if dtype is float32:
        return f"tile::LaneMma<{rows}, {columns}>"
    if has_tma(p):
        return f"tile::WarpgroupMma<f32, {rows}, {columns}>"
    return f"tile::WarpMma<tile::Halves<{dtype.ctype}>, {rows}, {columns}>"


def dense_mainloop(mma: str, a: Part, b: Part, kind: str = "DenseMainloop") -> Part:
    return Part(f"tile::{kind}<{mma}, {a.ctype}, {b.ctype}>", struct(a.argument, b.argument))


def launch(
    p: Builder,
    kernel: Kernel,
    tiling: Tiling,
    mainloop: Part,
    scheduler: Scheduler,
    epilogue: Loop | Finish,
    transposed: bool = False,
    products: int = 1,
) -> None:
    """`kernel` names a template with the parameters of `dense_product`."""
    if isinstance(epilogue, Loop):
        require_small(*epilogue.shape, scheduler.clusters)
        epilogue = finish(p, epilogue, tiling, scheduler, transposed, products)
    prelude, finishing, operands = epilogue
    parts = mainloop, scheduler.part, *operands
    types = "Formula", finishing, tiling.roles(p.gpu), *(part.ctype for part in parts)
    most = scheduler.clusters if scheduler.splits > 1 else tiling.resident(p.gpu)
    cluster = tiling.cluster_size * scheduler.splits
    p.launch(
        Kernel(kernel.source, f"{kernel.name}<{', '.join(types)}>", kernel.prelude + prelude),
        min(scheduler.clusters, most) * cluster,
        tiling.threads,
        *(part.argument for part in parts),
        shared_bytes=tiling.shared_bytes(p.gpu),
        cluster=cluster,
        overlaps=True,
    )
