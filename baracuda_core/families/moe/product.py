"""Plans a grouped product, by the kernels of kernels_cu/moe/ or by NumPy."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from baracuda_core import dtypes
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.errors import ArgumentValueError
from baracuda_core.families.gemm.planner import has_aligned_rows
from baracuda_core.families.layout import index_type
from baracuda_core.formula.functions import Array, cast
from baracuda_core.geometry import ceil_div
from baracuda_core.spec import VECTOR_BYTES

_LINE_BYTES, _TILE_ALIGNMENT, _MAP_BYTES = 128, 1024, 128
_RING_EXTRA_BYTES = 19 * 1024  # what resident.cu keeps beside the stages


class Routing(NamedTuple):
    """As in tasks.cuh. All are dense vectors."""

    sources: Ref | None = None
    targets: Ref | None = None
    weights: Ref | None = None


class _Engine(NamedTuple):
    ctype: str
    rows: int
    columns: int
    threads: int
    stages: int
    blocks: int  # on an SM

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.columns) * _LINE_BYTES + _TILE_ALIGNMENT


_FLOAT32 = _Engine("Lanes", 64, 64, 256, 3, 2)
# With few rows to a group the weights' traffic is all that counts: many blocks, much in flight.
_STREAMING = _Engine("Warps<32, 64, 1, 4>", 32, 64, 128, 6, 3)
_PORTABLE = _Engine("Warps<128, 128, 2, 4>", 128, 128, 256, 3, 2)
_HOPPER = _Engine("Warpgroups", 128, 256, 256, 4, 1)


def _engine(p: Builder, a: Ref, few_rows: bool) -> _Engine:
    if a.dtype is dtypes.float32:
        return _FLOAT32
    return _STREAMING if few_rows else _HOPPER if p.gpu.arch == "sm_90a" else _PORTABLE


def _has_lines(ref: Ref) -> bool:
    return has_aligned_rows(ref) and ref.shape[-1] * ref.dtype.itemsize % VECTOR_BYTES == 0


def _in_lines(p: Builder, ref: Ref) -> Ref:
    """`ref`, or a copy whose rows are padded with zeros to whole, aligned chunks."""
    if _has_lines(ref):
        return ref
    chunk, length = VECTOR_BYTES // ref.dtype.itemsize, ref.shape[-1]
    shape = (*ref.shape[:-1], ceil_div(length, chunk) * chunk)
    room = (p.zeros if length % chunk else p.empty)(shape, ref.dtype)
    return p.copy(room.narrow(-1, 0, length), ref)


def _factor(lines: Ref) -> Packed:
    """An axis of length 1 may have any stride, but the copy engine takes only whole chunks."""
    steps = [step if n > 1 else VECTOR_BYTES for step, n in zip(lines.strides, lines.shape)]
    return struct(lines, steps[-2], steps[0] if lines.ndim == 3 else 0)


def _suits_copy_engine(ref: Ref) -> bool:
    return ref.size > 0 and all(step > 0 for step, n in zip(ref.strides, ref.shape) if n > 1)


def grouped_product(
    p: Builder, output: Ref, a: Ref, b: Ref, ends: Ref, routing: Routing | None = None
) -> None:
    """a (M, K) times the transpose of b, into a dense, aligned output.

    If b is (G, N, K), `ends` divide the rows, and those past the last are zeros. If it is (N, K),
    they divide K, and the output is (G, M, N).
    """
    routing = routing or Routing()
    fault = p.fault(
        "'offs' holds {}; it must ascend, from 0 to the axis's length", ArgumentValueError
    )
    by_depth, groups = b.ndim == 2, ends.size
    (rows, columns), depth = output.shape[-2:], a.shape[1]
    length = depth if by_depth else rows
    if p.on_host:

        def run(y: Array, x: Array, w: Array, offs: Array, *routes: Array | None) -> None:
            bounds = [0, *offs.tolist()]
            if bad := [end for first, end in pairwise(bounds) if not first <= end <= length]:
                raise fault.exception(bad[0])
            y[...] = cast(_on_host(x, w, bounds, rows, *routes), output.dtype)

        p.host(run, output, a, b, ends, *routing)
        return

    engine = _engine(p, a, not by_depth and rows <= _STREAMING.rows * groups)
    if by_depth:
        tiles = groups * ceil_div(rows, engine.rows)
    else:
        tiles = rows // engine.rows + min(groups + 1, rows)
    tiles *= ceil_div(columns, engine.columns)
    if index_type([max(rows, columns, depth, tiles)]) != "i32":
        raise Refused("a side of the product has 2^31 elements or more")
    # A group may start anywhere, so the axis that is divided must be the one between lines.
    b_across = by_depth or (not _has_lines(b) and _has_lines(b.mT))
    b = _in_lines(p, b.mT if b_across else b)
    types, across = f"{a.dtype.ctype}, {output.dtype.ctype}", str(b_across).lower()
    sizes = struct(i32(rows, columns, depth))
    ends = ends if ends.is_contiguous else p.dense(ends)  # any alignment will do
    spans = struct(ends, i32(groups, length), p.raising(fault))
    resident = engine is _HOPPER and not by_depth and _has_lines(output)
    if resident and _suits_copy_engine(a) and _suits_copy_engine(b):
        # The copy engine cannot gather.
        a = _in_lines(p, p.ops.index_select(a, 0, routing.sources) if routing.sources else a)
        blocks = min(tiles, p.gpu.processors)
        p.launch(
            Kernel("moe/resident.cu", f"resident_product<{types}, {across}>"),
            blocks,
            engine.threads + 32,
            *(output, _factor(a), _factor(b), sizes, spans, struct(*routing)),
            p.empty((2 * blocks + 1, _MAP_BYTES), dtypes.uint8),
            shared_bytes=engine.shared_bytes + _RING_EXTRA_BYTES,
        )
        return
    a, down = _in_lines(p, a.mT if by_depth else a), str(by_depth).lower()
    classes = f"{types}, {engine.ctype}, {engine.stages}, {engine.blocks}, {down}, {across}"
    p.launch(
        Kernel("moe/grouped.cu", f"tiled_product<{classes}>"),
        tiles,
        engine.threads,
        *(output, _factor(a), _factor(b), sizes, spans, struct(*routing)),
        shared_bytes=engine.shared_bytes,
    )


def _on_host(
    a: Array,
    b: Array,
    bounds: list[int],
    rows: int,
    sources: Array | None,
    targets: Array | None,
    weights: Array | None,
) -> Array:
    a, spans = cast(a, dtypes.float32), [slice(*pair) for pair in pairwise(bounds)]
    if b.ndim == 2:
        return np.stack([a[:, span] @ cast(b[:, span], dtypes.float32).T for span in spans])
    result = np.zeros((rows, b.shape[1]), np.float32)
    for span, matrix in zip(spans, b):
        if span.start < span.stop:
            to = span if targets is None else targets[span]
            part = a[span if sources is None else sources[span]] @ cast(matrix, dtypes.float32).T
            result[to] = part if weights is None else part * weights[to, None]
    return result
