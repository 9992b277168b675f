"""A convolution as a matrix product with the image's columns. It serves what cuDNN refuses."""

from math import prod

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.catalog.schema import SkuEntry
from baracuda_core.families.conv import columns
from baracuda_core.families.conv.problem import Problem
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.planner import gemm

# Columns are the image many times over, so a batch is taken in parts of about this size.
_PART_BYTES = 256 << 20


def plan(p: Builder, problem: Problem, sku: SkuEntry) -> None:
    image, weight, features, windows, result = problem
    groups, (batch, channels), wide = problem.groups, image.shape[:2], image.dtype.wide
    taps, counts = prod(windows.kernel), features.shape[2:]
    shape = groups, weight.shape[0] // groups, weight.shape[1] * taps
    filters = p.empty(shape, wide) if result == "weight" else weight.reshape(*shape)

    room = _PART_BYTES
    if p.prefer.max_workspace_bytes is not None:
        room = min(room, p.prefer.max_workspace_bytes // 2)
    sample_bytes = (channels * taps + weight.shape[0]) * prod(counts) * wide.itemsize
    part = max(room // sample_bytes, 1)
    for start in range(0, batch, part):
        n = min(part, batch - start)
        x, y = image.narrow(0, start, n), features.narrow(0, start, n).movedim(0, 1)
        # With the batch inside, each group is one product. Sums stay wide until they are whole.
        with p.scratch():
            stored = p.empty((channels, taps, n, *counts), wide if result == "image" else x.dtype)
            patches, matrices = stored.movedim(2, 0), _by_group(stored, groups, shape[2])
            if result != "image":
                columns.unfold(p, patches, x, windows)
            if result == "features":
                product = p.empty(y.shape, y.dtype)
                gemm(p, _by_group(product, *shape[:2]), filters, matrices, math=sku.math)
                p.copy(y, product)
            elif result == "image":
                gemm(p, matrices, filters.mT, _by_group(y, *shape[:2]), math=sku.math)
                columns.fold(p, x, patches, windows)
            else:
                so_far = Epilogue(addend=filters if start else None)
                gemm(p, filters, _by_group(y, *shape[:2]), matrices.mT, so_far, sku.math)
    if result == "weight":
        p.copy(weight, filters.view(weight.shape))


def _by_group(ref: Ref, groups: int, rows: int) -> Ref:
    return ref.reshape(groups, rows, ref.size // (groups * rows))
