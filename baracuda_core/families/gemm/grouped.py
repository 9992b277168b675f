"""grouped_gemm: independent products, each of its own size."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import float32
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm.planner import gemm_by
from baracuda_core.families.gemm.products import product_shape
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.epilogue import Finish, Sums, epilogue_loop, prelude_of
from baracuda_core.schedules.product.launch import dense_mainloop, launch, mma, require_small
from baracuda_core.schedules.product.tiling import Part, Scheduler, Tiling

_KERNEL = Kernel("gemm/grouped.cu", "listed_products")
_CAPACITY = 40  # products a launch: as many as 4 KiB of arguments describe
_UNIT, _STEP = Tiling(64, 128), 64
# In the time that our kernel takes for one step of one such tile on a busy GPU, roughly.
_LIBRARY_CALL, _LIBRARY_STEP, _LONE_STEP = 5, 0.7, 0.6


def infer(a: list[Spec], b: list[Spec]) -> list[Spec]:
    if len(a) != len(b):
        raise ArgumentValueError(f"'a' has {len(a)} matrices but 'b' has {len(b)}; pair them up")
    pairs = [{f"a[{i}]": x, f"b[{i}]": y} for i, (x, y) in enumerate(zip(a, b))]
    for pair in pairs:
        checks.dtype(a[0].dtype, **pair)
    return [Spec(product_shape(2, **pair), a[0].dtype) for pair in pairs]


def plan_in_turn(p: Builder, sku: Sku, a: list[Ref], b: list[Ref], output: list[Ref]) -> None:
    for operands in zip(output, a, b):
        with p.scratch():
            gemm_by(p, sku, *operands)


def gradient(
    ops: Ops, needs: set[str], grad: list[Value], a: list[Value], b: list[Value]
) -> dict[str, Any]:
    found = {}
    if "a" in needs:
        found["a"] = ops.grouped_gemm(grad, [y.mH for y in b])
    if "b" in needs:
        found["b"] = ops.grouped_gemm([x.mH for x in a], grad)
    return found


class _Product(NamedTuple):
    """output = a @ b.mT"""

    output: Ref
    a: Ref
    b: Ref


def _tiling(p: Builder, outputs: Sequence[Ref]) -> Tiling:
    if not loaders.has_tma(p):
        return _UNIT
    if sum(_UNIT.clusters(*d.shape) for d in outputs) > p.gpu.processors:
        return Tiling(128, 128, ping_pong=True)
    return Tiling(64, 128, 1, blocks=2)


def plan_together(p: Builder, a: list[Ref], b: list[Ref], output: list[Ref]) -> None:
    """One launch covers the tiles of many products, none of which would fill the GPU alone."""
    products = [_Product(d, x, y.mT) for d, x, y in zip(output, a, b) if d.size]
    steps = [ceil_div(product.a.shape[1], _STEP) for product in products]
    work = sum(n * _UNIT.clusters(*d.shape) for n, (d, _, _) in zip(steps, products))
    shared = work / p.gpu.processors
    ours = max(shared, _LONE_STEP * max(steps, default=0))
    if ours > _LIBRARY_CALL * len(steps) + _LIBRARY_STEP * shared and not p.forced:
        raise Refused("products this large are faster one by one")

    by_layout = defaultdict(list)
    for product in sorted(products, key=lambda product: -product.a.shape[1]):  # longest first
        require_small(*product.a.shape, *product.b.shape)
        by_layout[loaders.is_mn_major(product.a), loaders.is_mn_major(product.b)].append(product)
    for majors, alike in by_layout.items():
        for start in range(0, len(alike), _CAPACITY):
            _launch(p, alike[start : start + _CAPACITY], *majors)


def _table(entries: list[Packed]) -> Packed:
    return struct(*entries, *entries[:1] * (_CAPACITY - len(entries)))


def _loaders(p: Builder, operands: Sequence[Ref], side: int, mn_major: bool) -> Part:
    each = [loaders.copy_loader(p, operand, side, mn_major) for operand in operands]
    ctype = f"tile::ListedLoaders<{each[0].ctype}, {_CAPACITY}>"
    return Part(ctype, _table([loader.argument for loader in each]))


def _finish(outputs: Sequence[Ref]) -> Finish:
    sums, dtype = Sums(float32), outputs[0].dtype
    paired = all(d.shape[1] % 2 == 0 and d.align >= 2 * dtype.itemsize for d in outputs)
    table = _table([struct(d, d.shape[1]) for d in outputs])
    return Finish(
        prelude_of(epilogue_loop("y", outputs[:1], float32, y=sums)),
        f"tile::Finish<i32, 1, {1 + paired}, 64, 1, false>",
        [Part(f"tile::ListedOutputs<{dtype.ctype}, {_CAPACITY}>", table), sums.part],
    )


def _launch(p: Builder, products: list[_Product], a_mn_major: bool, b_mn_major: bool) -> None:
    outputs, a, b = zip(*products)
    tiling = _tiling(p, outputs)
    left = _loaders(p, a, tiling.height, a_mn_major)
    right = _loaders(p, b, tiling.columns, b_mn_major)
    sums = mma(p, a[0].dtype, tiling.rows, tiling.columns)
    mainloop = dense_mainloop(sums, left, right, "ListedMainloop")
    sizes = _table([i32(*d.shape, x.shape[1]) for d, x in zip(outputs, a)])
    *starts, tiles = accumulate((tiling.clusters(*d.shape) for d in outputs), initial=0)
    argument = struct(i32(*starts, *[tiles] * (_CAPACITY - len(starts)), tiles), sizes)
    scheduler = Scheduler(Part(f"tile::Listed<{tiling.grid}, {_CAPACITY}>", argument), tiles)
    launch(p, _KERNEL, tiling, mainloop, scheduler, _finish(outputs))
