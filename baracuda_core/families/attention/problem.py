"""One description for every kind of prefill attention.

Queries, keys and values are [batch, heads, length, size]. With offsets they are packed instead, as
[tokens, heads, size], and with a page table keys and values are [pages, page size, heads, size].
"""

from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape, strides_in_order
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks

UNBOUNDED = -1


class Options(NamedTuple):
    scale: float | None = None
    left: int = UNBOUNDED  # how far before and after its own position a query sees
    right: int = UNBOUNDED
    from_end: bool = True  # the last query stands at the last key, and not the first at the first
    softcap: float = 0.0
    drop_rate: float = 0.0
    max_queries: int | None = None  # in one packed sequence
    max_keys: int | None = None
    tile: tuple[int, ...] = ()  # (queries, keys) that one element of the mask stands for
    mods: str = ""  # a score and a mask as nodes, over the pair, `captured` and `integers`
    integers: tuple[int, ...] = ()


class Problem(NamedTuple):
    query: Any
    key: Any
    value: Any
    options: Options
    mask: Any = None
    slopes: Any = None
    query_offsets: Any = None
    key_offsets: Any = None
    key_lengths: Any = None
    page_table: Any = None
    generator: Any = None
    sinks: Any = None  # broadcasts to [batch, heads]: one more score, whose value is zero
    captured: Any = ()  # tensors and numbers
    v_scale: Any = None

    @property
    def sides(self) -> list[Any]:
        """What the variants read, and the backward pass may differentiate by."""
        return [self.mask, self.slopes, *self.captured]

    @property
    def packed(self) -> bool:
        return self.query_offsets is not None

    @property
    def batch(self) -> int:
        size: int = self.query_offsets.shape[0] - 1 if self.packed else self.query.shape[0]
        return size

    @property
    def heads(self) -> int:
        size: int = self.query.shape[1]
        return size

    @property
    def key_heads(self) -> int:
        size: int = self.key.shape[1 if self.page_table is None else 2]
        return size

    @property
    def scale(self) -> float:
        given = self.options.scale
        return float(max(self.query.shape[-1], 1) ** -0.5) if given is None else given

    def pairs_shape(self) -> tuple[int, ...]:
        """Its queries and keys are a batch entry's, or those of all packed sequences."""
        queries, keys = (x.shape[0 if self.packed else 2] for x in (self.query, self.key))
        if self.page_table is not None:
            keys = self.page_table.shape[1] * self.key.shape[1]
        return self.batch, self.heads, queries, keys

    def mask_shape(self) -> tuple[int, ...]:
        sizes = self.pairs_shape()[2:]
        return (self.batch, self.heads, *map(geometry.ceil_div, sizes, self.options.tile or (1, 1)))


class Faults(NamedTuple):
    """As SequenceFaults in sequences.cu."""

    offset: Fault
    length: Fault
    too_long: Fault
    page: Fault

    @staticmethod
    def of(p: Builder) -> "Faults":
        return Faults(
            p.fault("the offsets hold {}, which is out of order or outside the tensor"),
            p.fault("the lengths hold {}, which is negative or more than there are keys"),
            p.fault("a sequence has {} tokens, more than the greatest length that was stated"),
            p.fault("the page table holds {}, which is no page"),
        )


def window(causal: bool, sizes: tuple[int, ...], name: str = "window") -> tuple[int, int]:
    if len(sizes) != 2 or min(sizes) < UNBOUNDED:
        raise ArgumentValueError(f"'{name}' is {sizes}; pass (left, right), with -1 for no bound")
    return sizes[0], 0 if causal else sizes[1]


def laid_out_as(x: Spec, shape: Shape) -> Spec:
    """Token by token, if x [batch, heads, tokens, size] lies so. That is how projections give and
    take it."""
    by_token = x.ndim == len(shape) == 4 and x.strides[3] < x.strides[1] < x.strides[2]
    return Spec(shape, x.dtype, strides_in_order(shape, (0, 2, 1, 3)) if by_token else None)


def infer(problem: Problem, arguments: dict[str, Any]) -> tuple[Spec, Spec]:
    """The output and the log-sum-exp. Errors use the names that the op gives its tensors."""

    def name(tensor: Spec) -> str:
        return next(known for known, value in arguments.items() if value is tensor)

    query, key, value, options = problem[:4]
    ranks = 3 if problem.packed else 4, 3 if problem.packed and not problem.page_table else 4
    for tensor, rank in zip((query, key, value), (*ranks, ranks[1])):
        checks.rank(rank, **{name(tensor): tensor})
    stored = dtypes.GROUPS["fp8"] if problem.page_table else ()
    checks.dtype(query.dtype, *stored, **{name(key): key})
    checks.dtype(key.dtype, **{name(value): value})
    if (offsets := problem.query_offsets) and (offsets.ndim != 1 or not offsets.size):
        raise checks.bad_shape(name(offsets), offsets, "be (batch + 1,)")
    same_batch = problem.packed or key.shape[0] == query.shape[0]
    if key.shape[:-1] != value.shape[:-1] or key.shape[-1] != query.shape[-1] or not same_batch:
        raise ArgumentValueError(
            f"'{name(key)}' {key.shape} and '{name(value)}' {value.shape} do not go with "
            f"'{name(query)}' {query.shape}"
        )
    if problem.heads % problem.key_heads != 0 if problem.key_heads else problem.heads:
        rule = f"have a multiple of the {problem.key_heads} heads of '{name(key)}'"
        raise checks.bad_shape(name(query), query, rule)
    checks.at_least(0, softcap=options.softcap)
    checks.within(0, 1, dropout_p=options.drop_rate)

    batch = problem.batch
    indices = problem.query_offsets, problem.key_offsets, problem.key_lengths, problem.page_table
    for tensor, shape in zip(indices, ((batch + 1,), (batch + 1,), (batch,), (batch, "pages"))):
        if tensor:
            checks.indices(**{name(tensor): tensor})
            checks.shape(shape, **{name(tensor): tensor})
    if mask := problem.mask:
        checks.kind("bool", "float", **{name(mask): mask})
        checks.broadcasts(problem.mask_shape(), **{name(mask): mask})
    checks.kind("float", sinks=problem.sinks)
    checks.broadcasts((batch, problem.heads), alibi_slopes=problem.slopes, sinks=problem.sinks)
    output = laid_out_as(query, (*query.shape[:-1], value.shape[-1]))
    return output, Spec(query.shape[:-1], query.dtype.wide)
