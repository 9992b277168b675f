"""Plans a sort: a network for short rows, a block for rows that fit one, else sweeps."""

from dataclasses import replace
from itertools import pairwise

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.families.sort.items import Ranking, split

LONGEST_NETWORK = 256
_NETWORK_THREADS = 128
_NETWORK_ITEMS = 8
_RADIX = "sort/radix.cu"
_DIGITS = 256
_THREAD_BYTES = 128  # of items: half of the 64 registers that let 1024 threads share an SM
_SWEEP_THREADS = 512
_MOST_SWEPT_ITEMS = 16  # a thread
_STATIC_SHARED_BYTES = 1024


def plan_sort(p: Builder, job: Ranking) -> None:
    if job.length <= LONGEST_NETWORK:
        _plan_network(p, job)
    elif tile := block_tile(p, job):
        kernel = Kernel(_RADIX, f"block_sort<{job.input.dtype.ctype}, {tile[0]}, {tile[1]}>")
        arguments = job.ranked.argument, i32(job.length)
        p.launch(kernel, job.rows, tile[0], *arguments, shared_bytes=_tile_bytes(job, *tile))
    else:
        _plan_sweeps(p, replace(job, bare=not job.indices and not job.input.dtype.inexact))


def block_tile(p: Builder, job: Ranking) -> tuple[int, int] | None:
    """The threads of a block that holds a whole row, and the items of each."""
    most = _THREAD_BYTES // job.item_bytes
    threads = max(next_power_of_two(ceil_div(job.length, most)), _DIGITS)
    items = ceil_div(job.length, 2 * threads) * 2
    fits = _tile_bytes(job, threads, items) + _STATIC_SHARED_BYTES <= p.gpu.shared_bytes
    return (threads, items) if fits and threads <= 1024 else None


def _tile_bytes(job: Ranking, threads: int, items: int) -> int:
    return threads * items * job.item_bytes + threads // 32 * _DIGITS * 4


def _plan_network(p: Builder, job: Ranking) -> None:
    size = next_power_of_two(job.length)
    items = min(size, _NETWORK_ITEMS)
    p.launch(
        Kernel(
            "sort/network.cu", f"network_sort<{job.input.dtype.ctype}, {size // items}, {items}>"
        ),
        ceil_div(job.rows * (size // items), _NETWORK_THREADS),
        _NETWORK_THREADS,
        *(job.ranked.argument, job.rows, i32(job.length)),
    )


def _plan_sweeps(p: Builder, job: Ranking) -> None:
    passes = job.input.dtype.itemsize
    items = min(_THREAD_BYTES // job.item_bytes, _MOST_SWEPT_ITEMS)
    tiles = ceil_div(job.length, _SWEEP_THREADS * items)
    # For each pass, lines of one number a digit: a count for each row, then a ledger for each
    # tile. One memset clears them all, with the tickets and the mask of the bytes that vary.
    counted, posted = passes * job.rows, passes * job.rows * tiles
    lines = p.zeros((counted + posted + 1, _DIGITS), job.index)
    tickets = lines.select(0, counted + posted).view((passes + 1,), dtype=dtypes.uint32)
    varying = tickets.select(0, passes)

    segment, segments = split(p, job.rows, job.length, 4096, 8)
    p.launch(
        Kernel(_RADIX, f"count_digits<{job.types}>"),
        job.rows * segments,
        _DIGITS,
        *(job.keyed.argument, job.length, segment, i32(segments), lines, varying),
    )
    stages = job.staged(job.empty_items(p, min(passes - 1, 2) * job.length), job.length)
    ports = [job.keyed, *[stages] * (passes - 1), job.ranked]
    for i, (source, sink) in enumerate(pairwise(ports)):
        p.launch(
            Kernel(_RADIX, f"sweep<{source.ctype}, {sink.ctype}, {_SWEEP_THREADS}, {items}>"),
            job.rows * tiles,
            _SWEEP_THREADS,
            *(source.argument, sink.argument, job.length, i32(job.rows), i32(tiles), i32(i)),
            *(varying, lines),
            lines.select(0, counted + i * job.rows * tiles),
            tickets.select(0, i),
            shared_bytes=_tile_bytes(job, _SWEEP_THREADS, items),
        )
