"""The variants of attention as nodes, and as attention/mods.cuh takes them."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType, bool_, float32, int32, int64
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import derivative, nodes, to_cuda
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.nodes import TRUE, Node, Nodes
from baracuda_core.ir.operands import Operand, Position
from baracuda_core.schedules.formulas import run_nodes

# Operand 0 is the scaled product, and these follow. The query stands at the key i + shift.
PAIR = {name: nodes.operand(k, int32) for k, name in enumerate(("b", "h", "i", "j", "shift"), 1)}
QUERY = 2  # its axis of (batch, heads, queries, keys)
FIRST = 1 + len(PAIR)  # of the other operands
_STEPS = *derivative.STEPS, "fmod", "remainder", "sign"
_EMPTY = Packed(b"\0", 1)


class Term(NamedTuple):
    """The backward pass adds the cotangent of `source` to the element `offset` of `target`."""

    source: Node
    offset: Node
    target: Ref


class Mods:
    """`score` and `mask` are functions of a pair, and of operands that broadcast over `shape`:
    (batch, heads, queries, keys). A score of None is the scaled product."""

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype
        self.product = nodes.operand(0, dtype.wide)
        self.operands: list[Operand] = []
        self.score: Node | None = None
        self.mask = TRUE
        self.granule: Shape = (1, 1)  # queries and keys over which the mask does not change
        self.terms: list[Term] = []
        self.checks: list[Node] = []  # bools, which raise a fault where an index was clamped

    def checking(self) -> "Mods":
        """With a mask that makes the checks, so that attention's own loop has none."""
        made = copy(self)
        made.mask = reduce(lambda a, b: nodes.apply("bit_or", bool_, a, b), self.checks)
        made.score, made.granule = None, (1, 1)
        return made

    def read(self, value: Any) -> Node:
        """An Operand, or a tensor or number that is seen in the score's type."""
        self.operands.append(operand := kinds.seen_as(value, self.dtype.wide))
        return nodes.operand(FIRST + len(self.operands) - 1, operand.dtype)

    def differentiate(self, source: Node, target: Ref) -> None:
        """`target` broadcasts over the pairs. Its sums have a fixed order unless it is broadcast
        along some axis other than the queries'."""
        offsets = Position(self.shape).laid_out(target.shape, target.strides)
        self.terms.append(Term(source, self.read(offsets), target))

    def varies(self, x: Node, axis: int) -> bool:
        read = [each.value for each in nodes.ordered([x]) if each.op == "operand"]
        operands = [self.operands[k - FIRST] for k in read if k >= FIRST]
        return self.shape[axis] > 1 and (
            1 + axis in read or any(self._strides(operand)[axis] for operand in operands)
        )

    def evaluated(self, p: Builder, x: Node, shape: Shape) -> Ref:
        """A node that reads neither the product nor the shift, over as much of the pairs as it
        varies along."""
        new = {at: nodes.cast(nodes.operand(at.value, int64), int32) for at in PAIR.values()}
        unread: list[Any] = [None]
        operands = [*unread, *(Position(shape, axis) for axis in range(4)), *unread, *self.operands]
        found = p.empty(shape, x.dtype)
        run_nodes(p, shape, (), operands, [found], nodes.substituted([x], new))
        return found

    def _strides(self, operand: Operand) -> Shape:
        return geometry.broadcast_strides(operand.shape, operand.strides, self.shape)

    def lowered(self, p: Builder, with_terms: bool = False) -> tuple[str, str, Packed]:
        """The prelude, the type and the argument."""
        terms = self.terms if with_terms else []
        summed = tuple((*term[:2], not self.varies(term.offset, QUERY)) for term in terms)
        count, narrow = FIRST + len(self.operands), self.dtype.itemsize == 2
        prelude = _formula(self.product, self.score, self.mask, summed, count, narrow)
        types, packed = ["Functors", self.dtype.wide.ctype], _EMPTY
        for operand in reversed(self.operands):
            steps = self._strides(operand)[::-1]
            types.insert(2, operand.ctype(kinds.access(steps[0]), "Array<i64, 4>"))
            packed = struct(operand.argument(p, layout.index_array("i64", steps)), packed)
        targets: Sequence[Ref | None] = [term.target for term in terms] or [None]
        prelude = kinds.includes(self.operands) + prelude
        return prelude, f"Mods<{', '.join(types)}>", struct(packed, *targets)


def _contracted(op: str, a: Node, b: Node) -> Node:
    """a + b or a - b, of which one is a product, as a fused multiply-add."""
    (x, y), rest = (b.args, a) if b.op == "mul" else (a.args, b)
    if op == "sub" and b.op == "mul":
        x = nodes.apply("neg", float32, x)
    elif op == "sub":
        rest = nodes.apply("neg", float32, rest)
    return nodes.node("fma", float32, [x, y, rest])


def _approximated(roots: Sequence[Node]) -> Nodes:
    """For weights that are rounded to 16 bits. The reciprocal of a divisor that does not change
    leaves the loop. Contractions are chosen here, and so are alike in every kernel. What the score,
    which is the first root, passes through a step stays exact: it may stand on the step's edge."""
    steps = [x for x in nodes.ordered(roots[:1]) if x.op in _STEPS or not x.dtype.inexact]
    made = {x: x for x in nodes.ordered(steps)}
    for x in (x for x in nodes.ordered(roots) if x not in made):
        args, op = [made[arg] for arg in x.args], x.op if x.dtype is float32 else None
        if op in ("div", "divide_with"):
            inverse = nodes.node("reciprocal_approx", float32, [args[1]])
            made[x] = nodes.apply("mul", float32, args[0], inverse)
        elif op == "tanh":
            made[x] = nodes.node("tanh_approx", float32, args)
        elif op in ("add", "sub") and "mul" in (args[0].op, args[1].op):
            made[x] = _contracted(op, *args)
        else:
            made[x] = nodes.rebuilt(x, args)
    return tuple(made[x] for x in roots)


@lru_cache(maxsize=256)
def cotangents(score: Node, sources: Nodes, count: int) -> Nodes:
    """Of nodes that the score is made from, where operand `count` is its own."""
    leaves = [nodes.operand(count + 1 + k, source.dtype) for k, source in enumerate(sources)]
    opened = nodes.substituted([score], dict(zip(sources, leaves)))
    own, zero = nodes.operand(count, score.dtype), nodes.constant(0, score.dtype)
    found = derivative.gradients(opened, [own], leaves, lambda _: False)
    return nodes.substituted([x or zero for x in found], dict(zip(leaves, sources)))


@lru_cache(maxsize=256)
def _formula(
    product: Node,
    given: Node | None,
    mask: Node,
    terms: tuple[tuple[Node, Node, bool], ...],
    count: int,
    narrow: bool,
) -> str:
    score = given or product
    roots = score, *cotangents(score, (product, *(source for source, _, _ in terms)), count)
    # Every kernel must find the same bits for a score, whatever else it computes from its parts.
    score, slope, *of_sources = nodes.uncontracted(_approximated(roots) if narrow else roots)
    gradients = [slope, *(x for d, term in zip(of_sources, terms) for x in (d, term[1]))]
    per_key = sum(term[2] << k for k, term in enumerate(terms))
    members = [
        f"  static constexpr bool kScores = {bool(given):d}, kMasks = {mask is not TRUE:d};\n",
        f"  static constexpr int kCotangents = {len(terms)}, kPerKey = {per_key};\n",
        to_cuda.function("score", to_cuda.operands(count), [score]),
        to_cuda.function("mask", to_cuda.operands(count), [mask]),
        to_cuda.function("gradients", to_cuda.operands(count + 1), gradients),
    ]
    return to_cuda.struct(members, [score, mask, *gradients], "Functors")
