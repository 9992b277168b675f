"""Our own product of floats, with a loop as its epilogue, and where that pays."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Gpu
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import ceil_div
from baracuda_core.ir import nodes
from baracuda_core.ir.functions import is_function
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.operands import Constant, Input, Position
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Sums
from baracuda_core.schedules.product.launch import DENSE, dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Part, Tiling, batch

# More would spill, beside 192 sums.
_MOST_MATRICES, _MOST_VECTORS, _MOST_NODES = 5, 4, 96
# Microseconds on an H100, and what an SM or the whole memory does in one.
_LAUNCH, _TERMS, _BYTES = 2.5, 2.85e6, 2.8e6
_FINISHED = 14e3  # elements, by one warpgroup with a light formula
_LIBRARY_RATE = 0.94  # its last wave and its stores included
_LIBRARY_SUM_RATE = 0.8  # for several terms: where ours has a partial wave, each of its calls does
# By the width of a tile of 128 rows, and whether it is ping-pong. Narrow ones are bound by L2.
_RATES = {
    (256, False): 1,
    (224, False): 0.99,
    (192, False): 0.97,
    (128, False): 0.88,
    (192, True): 1,
    (160, True): 0.94,
    (128, True): 0.87,
}
_FEW_ROWS, _CLUSTERED_ROWS = 64, 4096
_STEP, _LEAST_STEP = 64, 16  # of the depth: a stage, and one wgmma
WITHOUT_WGMMA = Tiling(64, 128, staging_bytes=16 << 10)


class Product(NamedTuple):
    """Sums number i are a @ b[i].mT, for matrices or for stacks of them, plus the same of each
    pair in `more`."""

    a: Ref
    b: Sequence[Ref]
    epilogue: Loop
    more: Sequence[tuple[Ref, Sequence[Ref]]] = ()

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Groups, rows, columns and depth."""
        groups, rows, columns = (1, *self.epilogue.shape)[-3:]
        *first, last = (a.shape[-1] for a, _ in self.terms)
        return groups, rows, columns, sum(ceil_div(n, _STEP) * _STEP for n in first) + last

    @property
    def terms(self) -> list[tuple[Ref, Sequence[Ref]]]:
        return [(self.a, self.b), *self.more]

    @property
    def inputs(self) -> list[Ref]:
        return [operand.ref for operand in self.epilogue.operands if operand.ref]

    def placed(self, place: Callable[[Ref], Ref]) -> "Product":
        first, *more = ((place(a), [*map(place, b)]) for a, b in self.terms)
        return Product(*first, self.epilogue.placed(place), more)

    def is_matrix(self, ref: Ref) -> bool:
        return all(self.epilogue.strides(ref)[-2:])

    @property
    def matrices(self) -> list[Ref]:
        """Of the epilogue's tensors."""
        return [*self.epilogue.targets, *filter(self.is_matrix, self.inputs)]

    @property
    def weight(self) -> float:
        """The epilogue's work on an element, where storing it is 1."""
        work = (1.3 if is_function(x.op) else 0.08 for x in nodes.ordered(self.epilogue.results))
        return len(self.matrices) + sum(work)


def can_run(p: Builder, product: Product) -> bool:
    a, b = product.a, product.b
    alike = (
        len({(loaders.is_mn_major(x), x.strides[0] * (x.shape[:-2] > (1,)) > 0) for x in b}) == 1
    )
    return loaders.has_tma(p) and a.dtype.itemsize == 2 and alike and all(product.sizes)


def is_worthwhile(p: Builder, product: Product) -> bool:
    """Whether it beats cuBLASLt and a pass, which writes the sums out and reads them again."""
    if p.on_host or not can_run(p, product):
        return False
    if p.prefer.batch_invariant:
        return True
    if not _runs_well(product):
        return False
    groups, rows, columns, depth = product.sizes
    count, elements = len(product.b), groups * rows * columns
    rate = _LIBRARY_SUM_RATE if product.more else _LIBRARY_RATE
    library = count * (_LAUNCH + elements * depth / (rate * _TERMS * p.gpu.processors))
    passed = 2 * count * elements + sum(ref.dtype.itemsize * elements for ref in product.matrices)
    return _time(p.gpu, product, _tiling(p.gpu, product)) < library + _LAUNCH + passed / _BYTES


def _runs_well(product: Product) -> bool:
    """With no operand copied, and no matrix read by lanes as they need it."""
    a, b, loop, _ = product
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


def _tilings(product: Product) -> Iterator[Tiling]:
    count, rows = len(product.b), product.sizes[1]
    cluster = (2 if rows >= _CLUSTERED_ROWS else 1), 1
    multiple = 64 if loaders.is_mn_major(product.b[0]) else 32  # a panel, or a chunk
    for width, ping_pong in _RATES:
        staging = (64 if width < 224 and len(product.matrices) > 1 else 32) << 10
        if width % (count * multiple) == 0:
            yield Tiling(64 << ping_pong, width // count, 2, ping_pong, cluster, 1, staging)


def _time(gpu: Gpu, product: Product, tiling: Tiling) -> float:
    groups, rows, columns, depth = product.sizes
    waves = ceil_div(groups * tiling.clusters(rows, columns), tiling.resident(gpu))
    width = tiling.columns * len(product.b)
    terms = tiling.height * width * ceil_div(depth, _STEP) * _STEP
    products = terms / (_TERMS * _RATES[width, tiling.ping_pong])
    finishing = tiling.rows * tiling.columns * product.weight / _FINISHED
    if tiling.ping_pong:  # only the last epilogue is not hidden, and has half the warps
        return _LAUNCH + waves * max(products, (products + finishing) / 2) + 1.3 * finishing
    return _LAUNCH + waves * (products + finishing)


def few_rows_tiling(gpu: Gpu, b: Ref, groups: int, columns: int) -> Tiling:
    """The weights' traffic is all that counts, so every SM must draw."""
    widths = (64, 128) if loaders.is_mn_major(b) else (32, 64, 128)
    *narrow, widest = (Tiling(64, width, 1, blocks=2) for width in widths)
    fitting = (x for x in narrow if groups * ceil_div(columns, x.columns) <= x.resident(gpu))
    return next(fitting, widest)


def _tiling(gpu: Gpu, product: Product) -> Tiling:
    return min(_tilings(product), key=partial(_time, gpu, product))


def dense_product(p: Builder, product: Product) -> None:
    """For one that it `can_run`, or a single product of halves or float32 on any GPU.

    Each sum takes the depth in order, so its bits do not depend on the tiling.
    """
    (_, b, epilogue, more), (groups, rows, columns, depth) = product, product.sizes
    require_small(depth)
    if not can_run(p, product):
        tiling = WITHOUT_WGMMA
    elif (
        rows <= _FEW_ROWS and len(b) == 1 and p.forced and not more
    ):  # `is_worthwhile` times no such tiling
        tiling = few_rows_tiling(p.gpu, b[0], groups, columns)
    else:
        tiling = _tiling(p.gpu, product)
    mainloop, *others = (_mainloop(p, product, tiling, *term) for term in product.terms)
    if more:
        depths = i32(*(a.shape[-1] for a, _ in product.terms))
        argument = struct(mainloop.argument, *(other.argument for other in others), depths)
        last = ceil_div(depth % _STEP or _STEP, _LEAST_STEP) * _LEAST_STEP
        mainloop = Part(f"tile::ChainedMainloop<{mainloop.ctype}, {len(more)}, {last}>", argument)
    scheduler = batch(tiling, *product.sizes)
    launch(p, DENSE, tiling, mainloop, scheduler, epilogue.converting_stores(), products=len(b))


def _mainloop(p: Builder, product: Product, tiling: Tiling, a: Ref, b: Sequence[Ref]) -> Part:
    """Of one term, which is read as the first one lies."""
    down, across = tiling.cluster
    a_mn_major, b_mn_major = map(loaders.is_mn_major, (product.a, product.b[0]))
    if tiling.blocks > 1 and 2 * a.shape[-2] <= tiling.height:  # TMA is slow to fill with zeros
        left = loaders.copy_loader(p, a, tiling.height, a_mn_major)
    else:
        left = loaders.loader(p, a, tiling.height, a_mn_major, across)
    if len(b) == 1:
        right = loaders.loader(p, b[0], tiling.columns, b_mn_major, down)
    else:
        right = loaders.tma_loader(p, b, tiling.columns, b_mn_major, down)
    return dense_mainloop(mma(p, a.dtype, tiling.rows, len(b) * tiling.columns), left, right)
