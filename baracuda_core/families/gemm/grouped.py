"""grouped_gemm: independent products, each of its own size."""

from collections import defaultdict
from itertools import accumulate
from typing import Any

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.gemm import tiles
from baracuda_core.families.gemm.planner import gemm
from baracuda_core.families.gemm.products import product_shape
from baracuda_core.schedules.alignment import (
    has_aligned_rows,
)

_CAPACITY = 40  # products a launch: as many as 4 KiB of arguments describe
_STEP = 64
# In the time that our kernel takes for one step of one tile, roughly.
_LIBRARY_CALL, _LIBRARY_STEP = 5, 0.5


def infer(a: list[Spec], b: list[Spec]) -> list[Spec]:
    if len(a) != len(b):
        raise ArgumentValueError(f"'a' has {len(a)} matrices but 'b' has {len(b)}; pair them up")
    pairs = [{f"a[{i}]": x, f"b[{i}]": y} for i, (x, y) in enumerate(zip(a, b))]
    for pair in pairs:
        checks.dtype(a[0].dtype, **pair)
    return [Spec(product_shape(2, **pair), a[0].dtype) for pair in pairs]


def plan_in_turn(p: Builder, sku: Sku, a: list[Ref], b: list[Ref], output: list[Ref]) -> None:
    top = p.workspace_top
    for operands in zip(output, a, b):
        gemm(p, *operands, math=sku.entry.math)
        p.workspace_top = top


def gradient(
    ops: Ops, needs: set[str], grad: list[Value], a: list[Value], b: list[Value]
) -> dict[str, Any]:
    found = {}
    if "a" in needs:
        found["a"] = ops.grouped_gemm(grad, [y.mH for y in b])
    if "b" in needs:
        found["b"] = ops.grouped_gemm([x.mH for x in a], grad)
    return found


def plan_together(p: Builder, a: list[Ref], b: list[Ref], output: list[Ref]) -> None:
    """One launch covers the tiles of many products, none of which would fill the GPU alone."""
    products = [(d, x, y.mT) for d, x, y in zip(output, a, b) if d.size]
    steps = [ceil_div(x.shape[1], _STEP) for _, x, _ in products]
    work = sum(n * tiles.count(*d.shape) for n, (d, _, _) in zip(steps, products))
    shared = work / p.gpu.processors
    if (
        not p.prefer.choice
        and max(shared, *steps) > _LIBRARY_CALL * len(steps) + _LIBRARY_STEP * shared
    ):
        raise Refused("products this large are faster one by one")

    by_layout = defaultdict(list)
    for d, *operands in sorted(products, key=lambda product: -product[1].shape[1]):  # longest first
        flips = tuple(not has_aligned_rows(x) and has_aligned_rows(x.mT) for x in operands)
        stored = (tiles.rows_argument(p, x.mT if f else x) for x, f in zip(operands, flips))
        by_layout[flips].append((struct(*stored, d, *d.shape), tiles.count(*d.shape)))
    for flips, found in by_layout.items():
        kinds = ", ".join("TransposedTile" if flip else "Tile<128>" for flip in flips)
        kernel = Kernel(
            "gemm/grouped.cu", f"grouped_product<{a[0].dtype.ctype}, {kinds}, {_CAPACITY}>"
        )
        for start in range(0, len(found), _CAPACITY):
            described, counts = zip(*found[start : start + _CAPACITY])
            unused, starts = _CAPACITY - len(counts), [0, *accumulate(counts)]
            group = struct(
                i32(*starts[:-1], *starts[-1:] * unused), *described, *described[:1] * unused
            )
            p.launch(
                kernel, starts[-1], tiles.THREADS, group, shared_bytes=tiles.DENSE_SHARED_BYTES
            )
