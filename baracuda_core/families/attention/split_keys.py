"""Plans the kernels of kernels_cu/attention/decode.cu, or their NumPy twin."""

from functools import partial

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, f32, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Number
from baracuda_core.families import checks
from baracuda_core.families.attention import decode_tilings, flash
from baracuda_core.families.attention.problem import UNBOUNDED, Faults, Problem
from baracuda_core.schedules.alignment import in_whole_packs
from baracuda_core.schedules.formulas import elementwise

_SOURCE = "attention/decode.cu"
_LONGEST = 2**30
_MERGE_WARPS, _MERGE_UNROLL, _MERGE_COLUMNS, _MERGE_STATE_BYTES = 16, 8, 128, 32
Scale = Ref | Number


def _capacity(problem: Problem) -> int:
    table, k = problem.page_table, problem.key
    size: int = table.shape[1] * k.shape[1] if table else k.shape[2]
    return size


def _bad_length(p: Builder) -> Fault:
    return p.fault("'lengths' holds {}, which is negative or more than the cache holds")


def _on_host(p: Builder, problem: Problem, k_scale: Scale, v_scale: Scale, output: Ref) -> None:
    if problem.key_lengths:
        check = partial(checks.host_indices, end=_capacity(problem) + 1, fault=_bad_length(p))
        p.host(check, problem.key_lengths)
    query, unscaled = (p.empty(x.shape, dtypes.float32) for x in (problem.query, output))
    elementwise(p, "x * scale", query, x=problem.query, scale=k_scale)
    flash.forward(p, problem._replace(query=query), unscaled.unsqueeze(2), None)
    elementwise(p, "x * scale", output, x=unscaled, scale=v_scale)


def _cache_rows(cache: Ref, paged: bool) -> Packed:
    first, second, third = cache.strides[:3]
    return struct(cache, first, *((third, second) if paged else (second, third)))


def attend(
    p: Builder, problem: Problem, k_scale: Scale, v_scale: Scale, latent: bool, output: Ref
) -> None:
    """Queries are [batch, heads, 1, size] and `output`, dense, is [batch, heads, size]. Keys and
    values stand for themselves times their scales; if `latent`, values are part of the keys."""
    if p.on_host:
        _on_host(p, problem, k_scale, v_scale, output)
        return
    if (capacity := _capacity(problem)) > _LONGEST:
        raise Refused(f"its sequences are at most {_LONGEST} long")
    table, lengths, options = problem.page_table, problem.key_lengths, problem.options
    q, k = (in_whole_packs(p, ref) for ref in problem[:2])
    v = problem.value if latent else in_whole_packs(p, problem.value)
    batch, heads, size = output.shape
    group, size = heads // problem.key_heads, ceil_div(size, 4) * 4
    target = output if size == output.shape[2] else p.empty((batch, heads, size), output.dtype)

    window = capacity if options.left == UNBOUNDED else min(options.left + 1, capacity)
    rows = batch * problem.key_heads * window
    tiling = decode_tilings.choose(p.gpu, q, k, v, group, latent, rows)
    workers = tiling.workers(p.gpu, batch, problem.key_heads, window)
    splits = struct(
        p.empty((batch + workers, heads, size), dtypes.float32),
        p.empty((batch + workers, heads, 2), dtypes.float32),
        p.empty((batch, 2), dtypes.int32),
    )
    # A dense cache is a page for each sequence.
    pages, page_size = k.shape[0], k.shape[1] if table else capacity
    argument = struct(
        *(struct(q, *q.strides[:3]), _cache_rows(k, bool(table)), _cache_rows(v, bool(table))),
        *(target, splits, lengths, lengths.strides[0] if lengths else 0),
        struct(table, table.strides[0], 0, table.strides[1]) if table else struct(None, 0, 0, 0),
        layout.divisor_argument(page_size),
        i32(pages, capacity, window, batch, heads, group, tiling.blocks_of_group, workers),
        i32(tiling.least_share, tiling.early_keys, q.shape[-1], k.shape[-1], v.shape[-1], size),
        *(f32(problem.scale), f32(options.softcap)),
        *(p.scalar(scale, dtypes.float32) for scale in (k_scale, v_scale)),
        p.raising(Faults.of(p).page),
        p.raising(_bad_length(p)),
    )
    types = ", ".join(ref.dtype.ctype if ref else "i32" for ref in (q, k, lengths, table))
    kernel = Kernel(_SOURCE, f"decode<{tiling.ctype}, Decode<{types}>>")
    # Blocks that start early crowd onto the SMs that are free first, so only a small grid does.
    grid, shared = problem.key_heads * tiling.blocks_of_group * workers, tiling.shared_bytes
    early = grid <= 2 * p.gpu.processors
    p.launch(kernel, grid, tiling.threads, argument, shared_bytes=shared, overlaps=early)
    if workers > 1:
        threads = 32 * min(ceil_div(workers, batch * _MERGE_UNROLL), _MERGE_WARPS)
        p.launch(
            Kernel(_SOURCE, f"merge_splits<{q.dtype.ctype}>"),
            (batch * heads, ceil_div(size, _MERGE_COLUMNS)),
            threads,
            *(splits, i32(heads), i32(size), target),
            shared_bytes=threads * _MERGE_STATE_BYTES,
            overlaps=True,
        )
    if target is not output:
        p.copy(output, target.narrow(2, 0, output.shape[2]))
