"""The scatter skeleton, on either backend: by atomics, or in order."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.spec import VECTOR_BYTES, Number
from baracuda_core.families.indexing.combining import (
    ASSIGN,
    MAX,
    MIN,
    SUM,
    Combine,
    scale_argument,
    total_dtype,
)
from baracuda_core.families.indexing.constants import constant
from baracuda_core.families.indexing.lookup import THREADS, Lookup, walk
from baracuda_core.families.indexing.runs import Runs, reduce_runs
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.operands import Exact, Position, Table
from baracuda_core.schedules.formulas import elementwise

_SOURCE = "indexing/scatter.cu"
_UNROLL = 4
_KEPT_ROW_BYTES = 32 << 10  # of shared memory, which leaves room for several blocks on an SM
# From these sizes on, sorting the indices of long rows costs less than atomics do: on the source,
# or on narrow dtypes, which go through a widened copy of the table.
_SORTED_SOURCE_BYTES, _SORTED_TABLE_BYTES = 128 << 20, 16 << 20
_SORTED_ROW_BYTES, _SORTED_ROW_BYTES_OF_VECTORS = 128, 512


def scatter(
    p: Builder,
    output: Ref,
    initial: Ref | float,
    source: Ref,
    lookup: Lookup,
    combine: Combine,
    deterministic: bool,
    scale: Ref | Number | None = None,
) -> None:
    """output = initial, with scale * source combined into the places that `lookup` gives.

    `output` is row-major, and may be `initial` itself. Narrow dtypes are rounded once. A bad
    index has no place, so it makes one at the start of the output NaN.
    """
    job = _Scatter(output, initial, source, lookup, combine, scale)
    if not source.size:
        job.start(p, output)
    else:
        job.run(p, deterministic)


class _Scatter(NamedTuple):
    output: Ref
    initial: Ref | float
    source: Ref
    lookup: Lookup
    combine: Combine
    scale: Ref | Number | None

    @property
    def total(self) -> dtypes.DType:
        return self.output.dtype if self.combine is ASSIGN else total_dtype(self.output.dtype)

    @property
    def by_slices(self) -> bool:
        """Whether each index stands for a whole slice of the table."""
        dim, source = self.lookup.dim, self.source
        strides = self.lookup.indices.broadcast_to(source.shape).strides
        return all(
            d == dim or (size == self.output.shape[d] and (size == 1 or strides[d] == 0))
            for d, size in enumerate(source.shape)
        )

    def has_vector_atomics(self, p: Builder) -> bool:
        return self.combine is SUM and self.total.real is dtypes.float32 and p.gpu.capability >= 90

    def suits_sorting(self, p: Builder) -> bool:
        output = self.output
        if self.combine.is_wide(output.dtype):
            return True
        row_bytes = prod(output.shape[self.lookup.dim + 1 :]) * output.dtype.itemsize
        if self.combine is ASSIGN or row_bytes < _SORTED_ROW_BYTES or not self.by_slices:
            return False
        if self.total is not output.dtype and output.nbytes >= _SORTED_TABLE_BYTES:
            return True
        long_rows = row_bytes >= _SORTED_ROW_BYTES_OF_VECTORS or not self.has_vector_atomics(p)
        return long_rows and self.source.nbytes >= _SORTED_SOURCE_BYTES

    def suits_rows(self, p: Builder) -> bool:
        """Whether blocks can each keep a row of the table, and most of its sectors are touched."""
        (*rows, length), size = self.source.shape, self.output.shape[-1]
        return (
            self.lookup.dim == len(rows)
            and self.source.is_contiguous
            and tuple(rows) == self.output.shape[:-1]
            and prod(rows) >= 2 * p.gpu.processors
            and size * self.total.itemsize <= _KEPT_ROW_BYTES
            and (
                self.total.itemsize <= 4
                or (self.combine is not ASSIGN and self.total.itemsize <= 8)
            )
            and max(THREADS, size // 4) <= length <= 16 * size
        )

    def run(self, p: Builder, deterministic: bool) -> None:
        ordered = deterministic and self.combine.depends_on_order(self.source.dtype)
        if p.on_host:
            self.on_host(p)
            return
        if ordered and self.combine is ASSIGN:
            self.assign_last(p)
        elif ordered or self.suits_sorting(p):
            self.by_sorting(p)
        else:
            self.by_atomics(p)
        if self.combine is ASSIGN and self.lookup.poisons(self.output):
            self.poison_first(p)

    def start(self, p: Builder, table: Ref) -> None:
        if not isinstance(self.initial, Ref):
            elementwise(p, "value", table, value=self.initial)
        elif not table.coincides(self.initial):
            p.copy(table, self.initial)

    def on_host(self, p: Builder) -> None:
        lookup, total = self.lookup, self.total

        def run(result: Array, initial: Any, source: Array, indices: Array, scale: Any) -> None:
            paired, partners = lookup.on_host(indices, source.shape, result.shape[lookup.dim])
            totals = np.array(np.broadcast_to(cast(initial, total), result.shape))
            values = cast(source[paired], total)
            with np.errstate(all="ignore"):
                scaled = values if scale is None else values * cast(scale, total)
                self.combine.at(totals, partners, scaled)
                result[...] = cast(totals, self.output.dtype)

        p.host(run, self.output, self.initial, self.source, lookup.indices, self.scale)

    def by_atomics(self, p: Builder) -> None:
        output, combine, total = self.output, self.combine, self.total
        totals = output if total is output.dtype else p.empty(output.shape, total)
        if combine in (MAX, MIN) and total.inexact and isinstance(self.initial, Ref):
            sign = "1.0" if combine is MAX else "-1.0"  # the NaN that Extreme::into never replaces
            elementwise(p, f"copysign(x, {sign}) if isnan(x) else x", totals, x=self.initial)
        else:
            self.start(p, totals)

        # Scalar atomics coalesce only if neighbouring threads take neighbouring elements.
        vectors = combine is ASSIGN or self.has_vector_atomics(p)
        widest = VECTOR_BYTES // total.itemsize if vectors else 1
        packs = walk(p, self.lookup, totals, self.source, widest)
        types = f"{self.source.dtype.ctype}, {total.ctype}, {packs.width}"
        if combine is ASSIGN:  # moving bits lets all dtypes share a few kernels
            unit = packs.width * total.itemsize
            word = dtypes.UINT_OF_SIZE[min(unit, 4)]
            types = f"{word.ctype}, {word.ctype}, {unit // word.itemsize}"
        scale_type, factor = scale_argument(p, self.scale, total)
        name = f"<{combine.ctype}, {types}, {_UNROLL}, {scale_type}, {packs.ctype}>"
        arguments = packs.argument, totals, self.source, factor
        if self.suits_rows(p):
            length, shared = self.source.shape[-1], output.shape[-1] * total.itemsize
            kernel, rows = Kernel(_SOURCE, f"scatter_rows{name}"), self.source.size // length
            p.launch(kernel, rows, THREADS, *arguments, i32(length), shared_bytes=shared)
        else:
            p.launch(Kernel(_SOURCE, f"scatter{name}"), packs.blocks(_UNROLL), THREADS, *arguments)
        if totals is not output:
            p.copy(output, totals)

    def poison_first(self, p: Builder) -> None:
        indices = self.lookup.indices
        each = walk(p, self.lookup, self.output, indices, 1)
        name = f"poison_first<{self.output.dtype.itemsize}, {_UNROLL}, {each.ctype}>"
        p.launch(Kernel(_SOURCE, name), each.blocks(_UNROLL), THREADS, each.argument, self.output)

    def by_sorting(self, p: Builder) -> None:
        output, initial, source, lookup = self[:4]
        dim, size = lookup.dim, output.shape[lookup.dim]
        if self.by_slices:
            around = prod(output.shape[:dim]), prod(output.shape[dim + 1 :])
            line = lookup.indices.view((source.shape[dim],), (lookup.indices.strides[dim],))
            keys = lookup._replace(indices=line, dim=0).offsets(p, line.shape, (size,))
        else:
            around, size = (1, 1), output.size
            keys = lookup.offsets(p, source.shape, output.shape)
        if not isinstance(initial, Ref):
            initial = constant(p, output.shape, initial, output.dtype)
        runs = Runs.of_unsorted(p, keys.view((keys.size,)), size)
        reduce_runs(
            p,
            output.view((around[0], size, around[1])),
            source.reshape(around[0], keys.size, around[1]),
            runs._replace(marks="kBeforeFirst") if lookup.poisons(output) else runs,
            self.combine,
            self.scale,
            initial=initial,
        )

    def assign_last(self, p: Builder) -> None:
        """Each place finds the last position that names it, as a maximum does in any order."""
        output, source, (indices, dim, *_) = self.output, self.source, self.lookup
        size = output.shape[dim]
        positions = p.empty(
            geometry.replaced((1,) * source.ndim, dim, source.shape[dim]), dtypes.int64
        )
        elementwise(p, "k", positions, k=Position(positions.shape, dim))
        last = p.empty(geometry.replaced(indices.shape, dim, size), dtypes.int64)
        scatter(p, last, -1, positions.broadcast_to(indices.shape), self.lookup, MAX, True)
        self.start(p, output)
        window = output.view(geometry.replaced(source.shape, dim, size), output.strides)
        table = Table(source, dim, p.bad_index("index"))
        elementwise(p, "x if k < 0 else s[k]", window, x=window, k=Exact(last), s=table)
