"""Plans the kernels over kernels_cu/attention/decode.cuh, or their NumPy twin."""

from functools import partial
from math import inf, prod

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, f32, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.backends.tensor_map import tensor_map
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Number
from baracuda_core.families import checks
from baracuda_core.families.attention import decode_tilings, flash
from baracuda_core.families.attention.problem import UNBOUNDED, Faults, Problem
from baracuda_core.schedules.alignment import in_whole_packs, suits_tma
from baracuda_core.schedules.formulas import elementwise

_LONGEST = 2**30
_BOX, _NO_MAP = (64, 16, 1), Packed(bytes(128), 64, [])
_MERGE_WARPS, _MERGE_UNROLL, _MERGE_COLUMNS, _MERGE_STATE_BYTES = 16, 8, 128, 32
_MERGE_BLOCKS = 2  # on an SM; with so many, a warp takes all of a query's columns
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
    flash.forward(p, problem._replace(query=query), unscaled.permute(0, 2, 1, 3), None)
    elementwise(p, "x * scale", output, x=unscaled, scale=v_scale)


def _cache_rows(cache: Ref, paged: bool) -> Packed:
    first, second, third = cache.strides[:3]
    return struct(cache, first, *((third, second) if paged else (second, third)))


def _page_boxes(pages: Ref) -> Packed:
    """PageBoxes, of [pages, page size, 1, size]."""
    count, rows, _, size = pages.shape
    if rows < _BOX[1] or pages.dtype.itemsize != 2 or not suits_tma(pages):
        return struct(_NO_MAP, i32(0))
    strides = pages.strides[1], pages.strides[count == 1]
    return struct(tensor_map(pages, (size, rows, count), strides, _BOX, 128), i32(1))


def _merge(p: Builder, splits: Packed, usual_parts: int, output: Ref) -> None:
    batch, tokens, heads, size = output.shape
    sharers = min(ceil_div(usual_parts, _MERGE_UNROLL), _MERGE_WARPS)
    teams = ceil_div(4, sharers) if sharers > 1 else 8
    threads, blocks = 32 * sharers * teams, ceil_div(batch * tokens * heads, teams)
    plenty = sharers == 1 and blocks >= _MERGE_BLOCKS * p.gpu.processors
    p.launch(
        Kernel("attention/merge_splits.cu", f"merge_splits<{output.dtype.ctype}>"),
        (blocks, 1 if plenty else ceil_div(size, _MERGE_COLUMNS)),
        threads,
        splits,
        *map(i32, (batch, tokens * heads, size, sharers)),
        output,
        shared_bytes=threads * _MERGE_STATE_BYTES,
        overlaps=True,
    )


def attend(
    p: Builder, problem: Problem, k_scale: Scale, v_scale: Scale, latent: bool, output: Ref
) -> None:
    """Queries are [batch, heads, tokens, size] and `output`, dense, [batch, tokens, heads, size].
    Keys and values stand for themselves times their scales; if `latent`, values are part of the
    keys."""
    if p.on_host:
        _on_host(p, problem, k_scale, v_scale, output)
        return
    batch, tokens, heads, size = output.shape
    if max(capacity := _capacity(problem), batch * tokens * heads) > _LONGEST:
        raise Refused(f"it takes at most {_LONGEST} keys a sequence, and as many queries")
    table, lengths, sinks = problem.page_table, problem.key_lengths, problem.sinks
    options, key_heads, invariant = problem.options, problem.key_heads, p.prefer.batch_invariant
    q, k = (in_whole_packs(p, ref) for ref in problem[:2])
    v = problem.value if latent else in_whole_packs(p, problem.value)
    group, size = heads // key_heads, ceil_div(size, 4) * 4
    padded = batch, tokens, heads, size
    target = output if padded == output.shape else p.empty(padded, output.dtype)

    window = capacity if options.left == UNBOUNDED else min(options.left + 1, capacity)
    keys = min(window + tokens - 1, capacity)
    wide = decode_tilings.by_warpgroups(p.gpu, q, k, v, tokens * group) if latent else None
    rows = inf if invariant else batch * key_heads * keys
    tiling = wide or decode_tilings.by_warps(p.gpu, q, k, v, tokens * group, latent, rows)
    if invariant:
        key_bytes = key_heads * (k.shape[-1] + (not latent) * v.shape[-1]) * k.dtype.itemsize
        slot_bytes = 4 * tokens * heads * size
        shares = tiling.invariant_shares(p.gpu, batch, key_heads, keys, key_bytes, slot_bytes)
    else:
        shares = tiling.even_shares(p.gpu, batch, key_heads, keys)
    merges = (shares.most_parts or shares.workers) > 1
    splits = struct(
        p.empty((shares.slots, tokens * heads, size), dtypes.float32) if merges else None,
        p.empty((shares.slots, tokens * heads, 2), dtypes.float32) if merges else None,
        p.empty((batch, 2), dtypes.int32),
    )
    # A dense cache is a page for each sequence.
    pages, page_size = k.shape[0], k.shape[1] if table else capacity
    argument = struct(
        *(struct(q, *q.strides[:3]), _cache_rows(k, bool(table)), _cache_rows(v, bool(table))),
        *(target, splits, lengths, sinks, *(x.strides[0] if x else 0 for x in (lengths, sinks))),
        struct(table, table.strides[0], 0, table.strides[1]) if table else struct(None, 0, 0, 0),
        *map(layout.divisor_argument, (page_size, group, tiling.blocks_of_group)),
        i32(*shares[:4], pages, capacity, tokens, heads, window),
        i32(tiling.early_keys, q.shape[-1], k.shape[-1], v.shape[-1], size),
        *(f32(problem.scale), f32(options.softcap)),
        *(p.scalar(scale, dtypes.float32) for scale in (k_scale, v_scale)),
        p.raising(Faults.of(p).page),
        p.raising(_bad_length(p)),
    )
    types = [ref.dtype.ctype if ref else "i32" for ref in (q, k, lengths, table, sinks or q)]
    name = f"{tiling.template}<{tiling.ctype}, Decode<{', '.join(types)}, {int(invariant)}>>"
    grid = key_heads * tiling.blocks_of_group, shares.workers
    p.launch(
        Kernel(f"attention/{tiling.template}.cu", name),
        grid,
        tiling.threads,
        argument,
        *([_page_boxes(k)] if wide else []),
        shared_bytes=tiling.shared_bytes,
        # Blocks that start early crowd onto the SMs that are free first, so only a small grid does.
        overlaps=prod(grid) <= 2 * p.gpu.processors,
    )
    if merges:
        _merge(p, splits, shares.usual_parts, target)
    if target is not output:
        p.copy(output, target.narrow(3, 0, output.shape[3]))
