"""Our own product of 16-bit floats, with a loop as its epilogue, and where that pays."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import ceil_div
from baracuda_core.ir import nodes
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Constant, Input, Position
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Sums
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Tiling, batch

# More would spill, beside 192 sums.
_MOST_MATRICES, _MOST_VECTORS, _MOST_NODES = 5, 4, 96
# Microseconds on an H100, and what an SM or the whole memory does in one.
_LAUNCH, _TERMS, _BYTES = 2.5, 2.85e6, 2.8e6
_FINISHED = 14e3  # elements, by one warpgroup with a light formula


class Product(NamedTuple):
    """Sums number i are a @ b[i].mT, for matrices or for stacks of them."""

    a: Ref
    b: Sequence[Ref]
    epilogue: Loop

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Groups, rows, columns and depth."""
        groups, rows, columns = (1, *self.epilogue.shape)[-3:]
        return groups, rows, columns, self.a.shape[-1]

    @property
    def inputs(self) -> list[Ref]:
        return [operand.ref for operand in self.epilogue.operands if operand.ref]

    def placed(self, place: Callable[[Ref], Ref]) -> "Product":
        return Product(place(self.a), [*map(place, self.b)], self.epilogue.placed(place))

    def is_matrix(self, ref: Ref) -> bool:
        return all(self.epilogue.strides(ref)[-2:])

    @property
    def matrices(self) -> list[Ref]:
        """Of the epilogue's tensors."""
        return [*self.epilogue.targets, *filter(self.is_matrix, self.inputs)]


def can_run(p: Builder, product: Product) -> bool:
    a, b, _ = product
    alike = (
        len({(loaders.is_mn_major(x), x.strides[0] * (x.shape[:-2] > (1,)) > 0) for x in b}) == 1
    )
    return loaders.has_tma(p) and a.dtype.itemsize == 2 and alike and all(product.sizes)


def is_worthwhile(p: Builder, product: Product) -> bool:
    """Whether it beats cuBLASLt and a pass, which writes the sums out and reads them again."""
    if p.on_host or not can_run(p, product) or not _runs_well(product):
        return False
    groups, rows, columns, depth = product.sizes
    count, elements = len(product.b), groups * rows * columns
    library = count * (_LAUNCH + elements * depth / (_TERMS * p.gpu.processors))
    passed = 2 * count * elements + sum(ref.dtype.itemsize * elements for ref in product.matrices)
    return _time(p.gpu, product, _tiling(p.gpu, product)) < library + _LAUNCH + passed / _BYTES


def _runs_well(product: Product) -> bool:
    """With no operand copied, and no matrix read by lanes as they need it."""
    a, b, loop = product
    inputs = [*filter(product.is_matrix, product.inputs)]
    return (
        all(loaders.can_map(x) or loaders.can_map(x.mT) for x in (a, *b))
        and all(type(operand) in (Sums, Input, Constant, Position) for operand in loop.operands)
        and all(ref.dtype.itemsize == 2 and loaders.can_map(ref) for ref in inputs)
        and all(map(loaders.can_map, loop.targets))
        and len(product.matrices) <= _MOST_MATRICES
        and len(product.inputs) - len(inputs) <= _MOST_VECTORS
        and len(nodes.ordered(loop.results)) <= _MOST_NODES
        and all(x.dtype.itemsize <= 4 for x in loop.results)
    )


def _tilings(product: Product) -> Iterator[tuple[Tiling, float]]:
    """Each with its rate of products, as a share of the best."""
    count, rows = len(product.b), product.sizes[1]
    cluster = (2 if rows > 1024 or rows % 256 == 0 else 1), 1
    staging = (64 if len(product.matrices) > 1 else 32) << 10
    yield Tiling(64, 256 // count, cluster=cluster), 1
    if count == 1 or not loaders.is_mn_major(product.b[0]):  # whose lines hold 64 columns
        yield Tiling(128, 192 // count, 2, True, cluster, staging_bytes=staging), 1
    yield Tiling(128, 128 // count, 2, True, cluster, staging_bytes=staging), 0.87


def _time(gpu: Gpu, product: Product, tiling: Tiling) -> float:
    groups, rows, columns, depth = product.sizes
    waves = ceil_div(groups * tiling.clusters(rows, columns), tiling.resident(gpu))
    elements = tiling.height * tiling.columns
    rate = dict(_tilings(product))[tiling]
    products = elements * len(product.b) * ceil_div(depth, 64) * 64 / (_TERMS * rate)
    weight = len(product.matrices) + len(nodes.ordered(product.epilogue.results)) / 12
    finishing = tiling.rows * tiling.columns * weight / _FINISHED
    if tiling.ping_pong:  # only the last epilogue is not hidden
        return _LAUNCH + waves * max(products, (products + finishing) / 2) + finishing
    return _LAUNCH + waves * (products + finishing)


def _tiling(gpu: Gpu, product: Product) -> Tiling:
    return min((each for each, _ in _tilings(product)), key=lambda t: _time(gpu, product, t))


def dense_product(p: Builder, product: Product) -> None:
    """For one that it `can_run`."""
    (a, b, epilogue), tiling = product, _tiling(p.gpu, product)
    require_small(a.shape[-1])
    down, across = tiling.cluster
    left = loaders.tma_loader(p, [a], tiling.height, loaders.is_mn_major(a), across)
    right = loaders.tma_loader(p, b, tiling.columns, loaders.is_mn_major(b[0]), down)
    mainloop = dense_mainloop(mma(p, a.dtype, tiling.rows, len(b) * tiling.columns), left, right)
    scheduler = batch(tiling, *product.sizes)
    launch(p, DENSE, tiling, mainloop, scheduler, epilogue.converting_stores(), products=len(b))
