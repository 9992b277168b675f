"""Our own product of 16-bit floats, with a loop as its epilogue."""

from collections.abc import Sequence

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.ir.loops import Loop
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Tiling, batch


def dense_product(p: Builder, a: Ref, b: Sequence[Ref], epilogue: Loop, tiling: Tiling) -> None:
    """Sums number i are a @ b[i].mT, for matrices or for stacks of them."""
    (groups, rows, columns), depth = (1, *epilogue.shape)[-3:], a.shape[-1]
    require_small(depth)
    down, across = tiling.cluster
    left = loaders.loader(p, a, tiling.height, loaders.is_mn_major(a), across)
    right = loaders.tma_loader(p, b, tiling.columns, loaders.is_mn_major(b[0]), down)
    mainloop = dense_mainloop(mma(p, a.dtype, tiling.rows, len(b) * tiling.columns), left, right)
    scheduler = batch(tiling, groups, rows, columns, depth)
    launch(p, DENSE, tiling, mainloop, scheduler, epilogue, products=len(b))
