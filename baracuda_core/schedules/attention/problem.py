"""What the kernels of prefill attention attend to, as attention/problem.cuh takes it."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, i64, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES, Number
from baracuda_core.ir.nodes import TRUE
from baracuda_core.ir.operands import Position
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.attention.mods import Mods
from baracuda_core.schedules.formulas import elementwise, reduce

_LARGE_SCORE = 1024  # kLargeScore
_THREADS = 256
_NO_ROWS = struct(None, 0, 0, 0)


def rows(ref: Ref | None) -> Packed:
    """Rows<T>, of a tensor that is indexed [batch][head][row]. Packed rows have one batch entry."""
    if ref is None:
        return _NO_ROWS
    steps = (*(s if n > 1 else 0 for s, n in zip(ref.strides, ref.shape)), 0)
    return struct(ref, i64(*steps[:3]))


class Side(NamedTuple):
    """The queries or the keys."""

    rows: int  # of a batch entry, or of all packed sequences
    longest: int
    offsets: Ref | None = None
    lengths: Ref | None = None

    @property
    def argument(self) -> Packed:
        return struct(self.offsets, self.lengths, i32(self.rows))


class Bound(NamedTuple):
    """The struct Attention, for one kernel."""

    prelude: str
    ctype: str
    argument: Packed

    def kernel(self, file: str, template: str, *more: object) -> Kernel:
        types = ", ".join(str(x).lower() if type(x) is bool else str(x) for x in more)
        name = f"{template}<{self.ctype}{', ' * bool(more)}{types}>"
        return Kernel(f"attention/{file}.cu", name, self.prelude)


class Attention(NamedTuple):
    """Tensors are [batch or page, head, row, size], in whole packs; indices are int32."""

    q: Ref
    k: Ref
    v: Ref
    sizes: tuple[int, int]  # of a query and of a value, in whole packs of the queries' type
    batch: int
    queries: Side
    keys: Side
    band: tuple[int, int]  # how far before and after its own position a query sees
    from_end: bool
    scale: float
    mods: Mods
    drop_rate: float = 0.0
    generator: Ref | None = None
    sinks: Ref | None = None  # [batch, head]
    v_scale: Ref | Number | float = 1.0
    page_table: Ref | None = None

    @property
    def heads(self) -> int:
        return self.q.shape[1]

    @property
    def group(self) -> int:
        return self.heads // self.k.shape[1]

    @property
    def is_plain(self) -> bool:
        """Whether a weight needs no functor, and so few registers."""
        return not (self.mods.score or self.mods.mask is not TRUE or self.drop_rate)

    @property
    def is_full(self) -> bool:
        """Whether the band holds every key."""
        return min(self.band) >= max(self.queries.longest, self.keys.longest)

    @property
    def keys_met(self) -> int:
        """By a query of the longest sequence, roughly, on average."""
        keys = self.keys.longest
        return keys if self.is_full else min(keys // 2, sum(self.band))

    def cleared_outside(self, p: Builder, ref: Ref, side: Side) -> Ref:
        """Zeros, at least, the rows of a dense tensor that belong to no sequence."""
        if side.lengths:
            p.clear(ref)
        elif side.offsets and ref.size:
            kernel = Kernel("attention/sequences.cu", "clear_margins<Pack<u32, 4>>")
            arguments = side.argument, i32(self.batch), ref.nbytes // side.rows // VECTOR_BYTES, ref
            p.launch(kernel, p.gpu.processors, _THREADS, *arguments)
        return ref

    def coverage(self, p: Builder, tile: Sequence[int]) -> Ref | None:
        """How much of each tile of (queries, keys) the mask keeps."""
        mods, lengths = self.mods, (self.queries.rows, self.keys.rows)
        if mods.mask is TRUE:
            return None
        counts = (self.batch, self.heads, *map(ceil_div, lengths, tile))
        # Along an axis that the mask does not read, one sample stands for all.
        varies = [mods.varies(mods.mask, axis) for axis in range(4)]
        shape = [
            n if v or axis == 3 else min(n, 1) for axis, (n, v) in enumerate(zip(counts, varies))
        ]
        granule = [g if v else max(n, 1) for g, v, n in zip(mods.granule, varies[2:], lengths)]
        if layout.index_type([prod(shape)]) != "i32":
            raise Refused("its mask has 2^31 tiles or more")
        found = p.empty(shape, dtypes.uint8)
        samples = prod(map(ceil_div, tile, granule))
        lanes = min(next_power_of_two(ceil_div(samples, 8)), _THREADS)
        prelude, ctype, argument = mods.lowered(p)
        p.launch(
            Kernel("attention/coverage.cu", f"mask_coverage<{ctype}>", prelude),
            ceil_div(found.size * lanes, _THREADS),
            _THREADS,
            argument,
            layout.shape_argument("i32", shape[::-1]),
            *(struct(i32(*axis)) for axis in zip(lengths, tile, granule)),
            i32(lanes),
            found,
        )
        return found

    def bound(self, p: Builder, coverage: Ref | None = None, with_terms: bool = False) -> Bound:
        prelude, mods, of_mods = self.mods.lowered(p, with_terms)
        wide, table = self.q.dtype.wide, self.page_table
        pages, page_size = (self.k.shape[0], self.k.shape[2]) if table else (0, 1)
        argument = struct(
            *map(rows, (self.q, self.k, self.v)),
            self.queries.argument,
            self.keys.argument,
            i32(self.batch, self.heads, self.group, *self.sizes, *self.band, self.from_end),
            *(number(value, wide) for value in (self.scale, self.drop_rate)),
            p.scalar(self.v_scale, wide),
            rows(self.sinks),
            self.generator,
            rows(table and table.unsqueeze(1)),
            layout.divisor_argument(page_size),
            i32(pages),
            rows(coverage),
            of_mods,
        )
        traits = (str(bool(trait)).lower() for trait in (table, self.drop_rate))
        types = ", ".join([self.q.dtype.ctype, self.k.dtype.ctype, mods, *traits])
        return Bound(prelude, f"Attention<{types}>", argument)


class Results(NamedTuple):
    """Of the forward pass, indexed as the queries are."""

    output: Ref | None
    lse: Ref | None = None
    mass: Ref | None = None

    @property
    def argument(self) -> Packed:
        return struct(*map(rows, self))


class Upstream(NamedTuple):
    """What the backward pass starts from. A row's mass is the sum of exp(score - lse): 1, unless
    rounding lost log(sum) beside a huge score. It is given only if some keys are elsewhere."""

    grad: Any
    grad_lse: Any
    output: Any
    lse: Any
    mass: Any = None

    def deltas(self, p: Builder) -> Ref:
        """sum(dy * y) - d lse, for each query."""
        delta = p.empty(self.lse.shape, self.lse.dtype)
        reduce(p, SUM, "dy * y", [-1], delta, dy=self.grad, y=self.output)
        if self.grad_lse:
            elementwise(p, "delta - g", delta, delta=delta, g=self.grad_lse)
        return delta


def has_large_scores(p: Builder, lse: Ref, underflows: bool = False) -> Ref:
    """A bool on the device. A library's row whose weights all `underflows` may show as 0, which
    else takes a row with one key."""
    rest = "and (lse != 0 or row == 0)" if underflows else "or lse == -inf"
    found, term = p.empty((), dtypes.bool_), f"0 if abs(lse) <= {_LARGE_SCORE} {rest} else 1"
    row = Position(lse.shape, 2)
    reduce(p, SUM, term, range(3), found, "total > 0", lse.dtype, lse=lse, row=row)
    return found
