"""Writes to KV caches. Each op names a locator, and one launch of cache.cu stores keys and values.

Tokens are seen as [batch, tokens, heads, size], and caches as [pages, rows, heads, size].
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i64, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.fp8.casts import largest
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.rows import row_kernel

_THREADS = 256
Arguments = dict[str, Any]


def check(names: Sequence[str], a: Arguments, per_sequence: str) -> None:
    """The first four `names` are those of the new keys and values, then of their caches."""
    (k, v, keys, values), dense = (a[name] for name in names[:4]), per_sequence == "offsets"
    checks.rank(4, **{names[2]: keys, names[3]: values})
    for name, cache in zip(names, (keys, values)):
        first, second, third, size = cache.shape
        wanted = (first, second, "tokens", size) if dense else ("tokens", third, size)
        checks.shape(wanted, **{name: a[name]})
    for like, other in ((k, {names[1]: v}), (keys, {names[3]: values})):
        checks.dtype(like.dtype, **other)
        checks.shape((*like.shape[:-1], "size"), **other)
    checks.kind("float", **{names[2]: keys})
    scaled = a["k_scale"] is not None or a["v_scale"] is not None
    require(not scaled or keys.dtype.itemsize == 1, "'k_scale' and 'v_scale' are for FP8 caches")
    checks.indices(**{per_sequence: a[per_sequence]})
    checks.shape(k.shape[:1], **{per_sequence: a[per_sequence]})


def infer_dense(op: Op, k: Spec, k_cache: Spec, arguments: Arguments) -> None:
    check(op.names, arguments, "offsets")
    require(k.shape[2] <= k_cache.shape[2], "'k' has more tokens than 'k_cache' has room for")


def infer_slots(op: Op, arguments: Arguments) -> None:
    check(op.names, arguments, "slots")


def infer_paged(op: Op, k: Spec, page_table: Spec, arguments: Arguments) -> None:
    check(op.names, arguments, "lengths")
    checks.indices(page_table=page_table)
    checks.shape((k.shape[0], "pages"), page_table=page_table)


class _Locator(NamedTuple):
    ctype: str
    argument: Callable[[], Packed]
    # On the host: `indices` as arrays -> the sequences that are stored, their pages and rows
    host: Callable[..., tuple[Any, Array, Array]]
    indices: list[Ref]


def _compact(p: Builder, indices: Ref) -> Ref:
    """Indices are read one by one, so a slice needs no copy to align it."""
    return indices if indices.is_contiguous else p.dense(indices)


def plan_dense(p: Builder, op: Op, offsets: Ref, arguments: Arguments) -> None:
    k, v, keys, values = (arguments[name].permute(0, 2, 1, 3) for name in op.names[:4])
    last = keys.shape[1] - k.shape[1]
    fault = p.fault("'offsets' holds {}, where the tokens do not fit")

    def host(offsets: Array) -> tuple[Any, Array, Array]:
        checks.host_indices(offsets, last + 1, fault)
        return slice(None), np.arange(len(offsets)), offsets

    def argument() -> Packed:
        return struct(_compact(p, offsets), last, p.raising(fault))

    locator = _Locator(f"AtOffsets<{offsets.dtype.ctype}>", argument, host, [offsets])
    _store(p, (k, v), (keys, values), arguments, locator)


def at_slots(p: Builder, slots: Ref, pages: Ref) -> Packed:
    """The kernel argument AtSlots."""
    return struct(_compact(p, slots), *pages.shape[:2], p.raising(p.bad_index("slots")))


def plan_slots(
    p: Builder, k: Ref, v: Ref, k_pages: Ref, v_pages: Ref, slots: Ref, arguments: Arguments
) -> None:
    (pages, rows), fault = k_pages.shape[:2], p.bad_index("slots")

    def host(slots: Array) -> tuple[Any, Array, Array]:
        used = slots[slots >= 0]
        checks.host_indices(used, pages * rows, fault)
        return slots >= 0, used // rows, used % rows

    argument = partial(at_slots, p, slots, k_pages)
    locator = _Locator(f"AtSlots<{slots.dtype.ctype}>", argument, host, [slots])
    _store(p, (k.unsqueeze(1), v.unsqueeze(1)), (k_pages, v_pages), arguments, locator)


def plan_paged(
    p: Builder,
    k: Ref,
    v: Ref,
    k_pages: Ref,
    v_pages: Ref,
    page_table: Ref,
    lengths: Ref,
    arguments: Arguments,
) -> None:
    (pages, rows), width = k_pages.shape[:2], page_table.shape[1]
    faults = p.fault("'lengths' holds {}, which is out of range"), p.bad_index("page_table")

    def host(lengths: Array, table: Array) -> tuple[Any, Array, Array]:
        checks.host_indices(lengths, width * rows + 1, faults[0])
        (used,) = lengths.nonzero()
        last_pages = table[used, (lengths[used] - 1) // rows]
        checks.host_indices(last_pages, pages, faults[1])
        return used, last_pages, (lengths[used] - 1) % rows

    def argument() -> Packed:
        sizes = pages, rows, width
        return struct(
            _compact(p, lengths), _compact(p, page_table), *sizes, *map(p.raising, faults)
        )

    ctype = f"AtLastPage<{lengths.dtype.ctype}, {page_table.dtype.ctype}>"
    locator = _Locator(ctype, argument, host, [lengths, page_table])
    _store(p, (k.unsqueeze(1), v.unsqueeze(1)), (k_pages, v_pages), arguments, locator)


def _store_on_host(locate: Any, indices: list[Array], *sides: tuple[Array, Array, Any]) -> None:
    used, pages, rows = locate(*indices)
    for new, cache, scale in sides:
        stored = dtypes.as_dtype(cache.dtype)
        if stored.itemsize == 1:
            wide, limit = dtypes.as_dtype(new.dtype).wide, largest(stored)
            new = np.clip(cast(new, wide) / cast(scale, wide), -limit, limit)
        cache[pages[:, None], rows[:, None] + np.arange(new.shape[1])] = cast(new[used], stored)


def _store(
    p: Builder, tokens: tuple[Ref, Ref], caches: tuple[Ref, Ref], a: Arguments, locator: _Locator
) -> None:
    scales = [1.0 if a[name] is None else a[name] for name in ("k_scale", "v_scale")]
    if p.on_host:
        p.host(_store_on_host, locator.host, locator.indices, *zip(tokens, caches, scales))
        return
    dtype, stored = tokens[0].dtype, caches[0].dtype
    vec = VECTOR_BYTES // max(dtype.itemsize, stored.itemsize)
    for ref in (*tokens, *caches):
        steps = (step for step, size in zip(ref.strides[:3], ref.shape) if size > 1)
        vec = layout.aligned_width(vec, ref.shape[3], ref.align // ref.dtype.itemsize, *steps)
        vec = vec if ref.strides[3] == 1 else 1
    works = [[new.shape[3] // vec, *new.shape[2::-1]] for new in tokens]
    most = max(works, key=prod)
    index = layout.index_type([prod(most) * vec])
    sides = [
        struct(
            layout.shape_argument(index, work),
            *(new, cache, i64(*new.strides[::-1]), i64(*cache.strides[::-1])),
            p.scalar(scale, dtype.wide),
        )
        for work, new, cache, scale in zip(works, tokens, caches, scales)
    ]
    types = dtype, stored, vec, f"Shape<{index}, 4>", locator.ctype
    kernel = row_kernel("attention/cache.cu", "store_tokens", *types)
    p.launch(kernel, (ceil_div(prod(most), _THREADS), 2), _THREADS, *sides, locator.argument())
