"""Chooses how the row skeleton (kernels_cu/include/row.cuh) spreads a row over threads."""

from math import prod
from typing import NamedTuple

from baracuda_core.backends.arguments import Argument, Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP, Kernel
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.schedules.packs import LINE_THREADS

_USUAL_BYTES = 64  # in flight for a thread, over all the tensors that it keeps
_MOST_PACKS = 8
_MOST_BYTES = 128  # 32 registers of data, which leaves room for four blocks of 256 on an SM
_ONE_WARP_BYTES = 96  # a thread
_LEAST_TRIMMED = 128
_MOST_BLOCKS = 8  # the largest cluster that every GPU with clusters can run
_MIN_BLOCK_THREADS = 128
_MIN_BLOCK_BYTES = 2048  # an SM starts a block every 160 ns, in which time memory brings this much


def as_rows(p: Builder, ref: Ref, trailing: int = 1) -> Ref:
    """The last axes as rows, which lie against 16-byte boundaries as a dense matrix's do."""
    lead = max(ref.ndim - trailing, 0)
    matrix = ref.reshape(prod(ref.shape[:lead]), prod(ref.shape[lead:]))
    (rows, columns), (row_stride, step) = matrix.shape, matrix.strides
    in_phase = rows == 1 or (row_stride - columns) * ref.dtype.itemsize % VECTOR_BYTES == 0
    usable = in_phase and (step == 1 or columns == 1) and matrix.align == VECTOR_BYTES
    return matrix if usable else p.dense(matrix)


def matrix(ref: Ref | None) -> Packed:
    """The kernel argument Matrix<T>."""
    return struct(ref, ref.strides[0] if ref else 0)


def trailing_from(spec: Spec, axis: int) -> int:
    """How many axes make a row that runs along `axis`. Refuses where none does."""
    if any(size != 1 for size in spec.shape[axis + 1 :]):
        raise Refused("the axis is not the last")
    return spec.ndim - axis


def row_kernel(source: str, name: str, *arguments: str | int | DType) -> Kernel:
    """name<arguments>"""
    texts = [
        a.ctype if isinstance(a, DType) else a if isinstance(a, str) else str(a).lower()
        for a in arguments
    ]
    return Kernel(source, f"{name}<{', '.join(texts)}>")


class RowLayout(NamedTuple):
    threads: int
    blocks: int
    vec: int
    packs: int
    ragged: bool
    rows_per_block: int = 1

    @property
    def ctype(self) -> str:
        return f"Row<{', '.join(str(field).lower() for field in self)}>"

    @property
    def block_threads(self) -> int:
        return self.threads * self.rows_per_block

    def launch(
        self, p: Builder, kernel: Kernel, rows: int, *arguments: Argument, overlaps: bool = False
    ) -> None:
        """With one group of threads for each of `rows`."""
        grid = ceil_div(rows, self.rows_per_block) * self.blocks
        p.launch(
            kernel, grid, self.block_threads, *arguments, cluster=self.blocks, overlaps=overlaps
        )


def row_layout(p: Builder, rows: Ref, kept: int = 1) -> RowLayout:
    """For a kernel that keeps `kept` such matrices' rows. The row count plays no part."""
    columns, vec = rows.shape[1], VECTOR_BYTES // rows.dtype.itemsize
    # A ragged row's ends take 2 * vec threads, and its place in the batch moves them.
    if columns % vec and (columns < 2 * vec * vec or p.prefer.batch_invariant):
        vec = 1
    return spread(p, columns, vec, columns % vec != 0, kept * rows.dtype.itemsize)


def spread(
    p: Builder, columns: int, vec: int, ragged: bool, held_bytes: int, least: int = LINE_THREADS
) -> RowLayout:
    """For a kernel that keeps `held_bytes` for each element of a row."""
    packs, pack_bytes = columns // vec, vec * max(held_bytes, 1)
    usual, most = (min(n // pack_bytes or 1, _MOST_PACKS) for n in (_USUAL_BYTES, _MOST_BYTES))
    least = 2 * vec if ragged else min(next_power_of_two(packs), least)
    threads, blocks = max(next_power_of_two(ceil_div(packs, usual)), least), 1
    if threads == 2 * WARP and packs * pack_bytes <= WARP * _ONE_WARP_BYTES:
        threads = WARP  # which needs no barrier
    if threads > 256:
        threads = max(next_power_of_two(ceil_div(packs, most)), 256)
        if p.gpu.has_clusters and threads > 512:
            blocks = min(threads // 256, _MOST_BLOCKS)
            threads //= blocks
    if threads > 1024:
        return RowLayout(1024, 1, vec, 0, ragged)
    each = ceil_div(packs, threads * blocks)
    if threads >= _LEAST_TRIMMED:  # warps that would hold nothing are left out
        threads = ceil_div(packs, each * blocks * WARP) * WARP
    rows = 1 if threads.bit_count() > 1 else max(_MIN_BLOCK_THREADS // threads, 1)
    if threads < WARP and rows * packs * pack_bytes < _MIN_BLOCK_BYTES:
        rows *= 2
    return RowLayout(threads, blocks, vec, each, ragged, rows)
