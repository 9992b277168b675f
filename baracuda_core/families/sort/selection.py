"""Plans radix selection: of one rank, and of the k first."""

from dataclasses import replace

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.sort.compaction import compact
from baracuda_core.families.sort.items import Ranking, split
from baracuda_core.families.sort.sorting import block_tile, plan_sort
from baracuda_core.ir.operands import Exact, Table
from baracuda_core.schedules.formulas import elementwise

_THREADS = 256
_BIN_BITS = 11
_SEARCH_BYTES = 128  # at least sizeof(Search)
_SHORTEST_SEGMENT = 8192
_BLOCKS_PER_SM = 4
_LONGEST_UNSPLIT = 32768  # a block is done with these before a dozen launches would be
_SMALLEST_SHORTLIST = 1024
_SHORTLIST_BYTES = 64 << 10


def plan_rank(p: Builder, job: Ranking, ranks: Ref | None = None) -> None:
    """`ranks`, dense int64 that are all in range, gives each row its own in place of job.first."""
    segment, segments = split(p, job.rows, job.length, _SHORTEST_SEGMENT, 8)
    output, bits = job.ranked.argument, i32(job.index_bits)
    if job.length <= _LONGEST_UNSPLIT or (segments <= 2 and job.index is dtypes.uint32):
        kernel = Kernel("sort/select.cu", f"block_select<{job.input.dtype.ctype}>")
        p.launch(kernel, job.rows, _THREADS, output, ranks, i32(job.length), bits)
        return
    searches = p.zeros((job.rows, _SEARCH_BYTES), dtypes.uint8)
    bins = p.zeros((job.rows, 1 << _BIN_BITS), job.index)
    digits = sum(ceil_div(n, _BIN_BITS) for n in (8 * job.input.dtype.itemsize, job.index_bits))
    for _ in range(digits + 1):
        p.launch(
            Kernel("sort/select.cu", f"split_select<{job.types}>"),
            job.rows * segments,
            _THREADS,
            *(output, ranks, job.length, bits, segment, i32(segments), searches, bins),
        )


def plan_first(p: Builder, job: Ranking) -> None:
    capacity = max(2 * next_power_of_two(job.count), _SMALLEST_SHORTLIST)
    if job.count * (8 if block_tile(p, job) else 2) > job.length:
        plan_sort(p, job)
    elif 2 * capacity * job.item_bytes <= _SHORTLIST_BYTES:
        _plan_shortlists(p, job, capacity)
    else:
        _plan_limited(p, job)


def _plan_shortlists(p: Builder, job: Ranking, capacity: int) -> None:
    """While rows are too few to fill the GPU, segments of them send their best to another round."""
    k, source, length = job.count, job.keyed, job.length
    while True:
        shortest = max(_SHORTEST_SEGMENT, 8 * capacity)
        segment, segments = split(p, job.rows, length, shortest, _BLOCKS_PER_SM)
        best = job.empty_items(p, segments * k) if segments > 1 else None
        sink = job.staged(best, k) if best else job.ranked
        p.launch(
            Kernel("sort/topk.cu", f"top_k<{source.ctype}, {sink.ctype}>"),
            job.rows * segments,
            _THREADS,
            *(source.argument, sink.argument, length, segment),
            *map(i32, (segments, k, capacity, 8 * job.input.dtype.itemsize, job.index_bits)),
            shared_bytes=2 * capacity * job.item_bytes,
        )
        if not best:
            return
        source, length = job.staged(best, segments * k), segments * k


def _plan_limited(p: Builder, job: Ranking) -> None:
    """Finds the last of the k, gathers all up to it in their own order, and sorts those."""
    k, shape = job.count, (job.rows, job.count)
    limits = p.empty((job.rows, 1), dtypes.int64)
    plan_rank(p, replace(job, values=None, indices=limits, first=k - 1, count=1))
    chosen, origins = p.empty(shape, job.input.dtype), p.empty(shape, dtypes.int64)
    argument = struct(job.keyed.argument, limits, chosen, origins, k)
    compact(p, f"UpToLimit<{job.types}>", argument, job.rows, job.length)
    order = p.empty(shape, dtypes.int64)
    plan_sort(p, replace(job, input=chosen, indices=order))
    table = Table(origins, 1, p.bad_index("input"))
    elementwise(p, "origins[i]", [job.indices], origins=table, i=Exact(order))
