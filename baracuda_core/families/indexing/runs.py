"""Reductions over runs of rows, on either backend. They need no atomics, and are deterministic."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES, Number
from baracuda_core.families.indexing.combining import SUM, Combine, scale_argument, total_dtype
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.formulas import elementwise

_SOURCE = "indexing/runs.cu"
_THREADS = 256
_CHUNK = 64  # items that one thread reduces
_UNROLL = 4


class Runs(NamedTuple):
    """Run r is the positions starts[r] to starts[r + 1]. All the vectors are dense."""

    starts: Ref  # int64, none beyond `length`
    length: int  # the number of positions
    rows: Ref | None = None  # int64: the source's row at each position; left out if it has none
    weights: Ref | None = None  # a factor at each position
    marks: str = "kUnmarked"  # of bad data: one of the Marks of runs.cu

    @classmethod
    def of_sorted(cls, p: Builder, keys: Ref, count: int) -> "Runs":
        """A run for each key below `count`."""
        starts = p.empty((count + 1,), dtypes.int64)
        if p.on_host:
            p.host(lambda s, k: np.copyto(s, np.searchsorted(k, range(count + 1))), starts, keys)
        else:
            kernel = Kernel(_SOURCE, f"find_runs<{keys.dtype.ctype}>")
            blocks = ceil_div(count + 1, _THREADS)
            p.launch(kernel, blocks, _THREADS, p.dense(keys), keys.size, starts, count)
        return cls(starts, keys.size)

    @classmethod
    def of_unsorted(cls, p: Builder, keys: Ref, count: int) -> "Runs":
        """The sort is stable, so each run keeps its rows in order."""
        ordered, rows = p.ops.sort(keys, stable=True)
        return cls.of_sorted(p, ordered, count)._replace(rows=rows)

    def lengths(self, p: Builder) -> Ref:
        lengths = p.empty((self.starts.size - 1,), dtypes.int64)
        begin, end = (self.starts.narrow(0, first, lengths.size) for first in (0, 1))
        elementwise(p, "end - begin", lengths, begin=begin, end=end)
        return lengths


def reduce_runs(
    p: Builder,
    output: Ref,
    source: Ref,
    runs: Runs,
    combine: Combine,
    scale: Ref | Number | None = None,
    counts: Ref | None = None,
    initial: Ref | None = None,
) -> None:
    """`source` is (rows, columns) and `output`, dense, (runs, columns); both may be batched.

    Each option applies in turn: the total is scaled; a sum is divided by `counts` (int64), and any
    total is 0 where that is; `initial`, which may be `output`, is merged in.
    """
    if not output.size:
        return
    if output.ndim == 2:
        source, output = source.unsqueeze(0), output.unsqueeze(0)
    if p.on_host:
        _on_host(p, output, source, runs, combine, scale, counts, initial)
        return
    (batches, count, columns), total = output.shape, total_dtype(source.dtype)
    if source.strides[2] != 1 and columns > 1:
        source = p.dense(source)
    itemsize = source.dtype.itemsize
    widest = min(VECTOR_BYTES // itemsize, 8, source.align // itemsize)
    width = layout.aligned_width(widest, columns, *source.strides[:2])
    packs = columns // width

    # Short rows leave lanes of a warp free to share a run, if runs are long enough to share.
    busy = next_power_of_two(runs.length // (count * _UNROLL) + 1) // 2
    in_order = p.prefer.batch_invariant  # lanes and chunks depend on the other runs
    lanes = 1 if in_order else max(min(32 // next_power_of_two(packs), busy), 1)
    chunk = _CHUNK * lanes
    items = [runs.length]
    while items[-1] > 4 * chunk and not in_order:
        items.append(items[-1] // chunk)
    chunks = p.empty((sum(items[1:]), batches, columns, 1 + combine.is_wide(total)), total)
    argument = struct(
        *(source, source.shape[1], source.strides[1], source.strides[0]),
        *(
            runs.rows,
            runs.weights and p.dense(runs.weights, total),
            runs.starts,
            count,
            runs.length,
        ),
        *(chunks, packs, batches),
        i32(lanes, chunk.bit_length() - 1, len(items) - 1),
    )
    index = layout.index_type([lanes, packs, max([count, *items[1:]]), batches])
    weighted = str(runs.weights is not None).lower()
    types = f"{combine.ctype}, {source.dtype.ctype}, {total.ctype}, {width}, {weighted}"
    types = f"Runs<{types}, {runs.marks}>, Shape<{index}, 4>"

    def launch(name: str, size: int, *arguments: Any) -> None:
        grid = [lanes, packs, size, batches]
        blocks, shape = ceil_div(prod(grid), _THREADS), layout.shape_argument(index, grid)
        p.launch(Kernel(_SOURCE, name), blocks, _THREADS, argument, shape, *arguments)

    for level, size in enumerate(items[1:], 1):
        launch(f"reduce_chunks<{types}>", size, i32(level))
    step = int(initial is not None and any(initial.strides))
    if initial is not None:  # one pack of a constant serves all
        initial = p.dense(initial if step else initial.view((width,), (0,)), output.dtype)
    scale_type, factor = scale_argument(p, scale, total)
    name = f"reduce_runs<{combine.ctype}, {output.dtype.ctype}, {width}, {types}, {scale_type}>"
    launch(name, count, factor, counts, initial, step, output)


def _on_host(
    p: Builder,
    output: Ref,
    source: Ref,
    runs: Runs,
    combine: Combine,
    *options: Ref | Number | None,
) -> None:
    total, dtype = total_dtype(source.dtype), output.dtype

    def run(
        output: Array, source: Array, starts: Array, rows: Any, weights: Any, *more: Any
    ) -> None:
        scale, counts, initial = more
        positions = np.arange(runs.length)
        rows = positions if rows is None else rows
        owners = np.searchsorted(starts, positions, "right") - 1
        read = (owners >= 0) & (owners < output.shape[1]) & (rows >= 0) & (rows < source.shape[1])
        values = cast(source[:, rows[read]], total)
        with np.errstate(all="ignore"):
            if weights is not None:
                values = values * cast(weights[read, None], total)
            if scale is not None:
                values = values * cast(scale, total)
            totals = np.full(output.shape, combine.identity(total), total.numpy)
            combine.at(totals, (slice(None), owners[read]), values)
            if counts is not None:
                divisors = cast(counts[:, None], total) if combine is SUM else 1
                totals = np.where(counts[:, None] == 0, 0, totals / divisors)
            if initial is not None:
                combine.at(totals, ..., cast(initial, total).reshape(output.shape))
            output[...] = cast(totals, dtype)

    p.host(run, output, source, runs.starts, runs.rows, runs.weights, *options)
