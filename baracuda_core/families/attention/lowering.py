"""A problem's variants for its lengths and strides: the Mods that a plan runs."""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import bool_, int64
from baracuda_core.base.errors import OutOfRangeError
from baracuda_core.base.geometry import Shape
from baracuda_core.families.attention.problem import UNBOUNDED, Problem
from baracuda_core.families.attention.variants import variant_of
from baracuda_core.ir import nodes
from baracuda_core.ir.nodes import TRUE, Node
from baracuda_core.ir.operands import Alarm, Constant, UncheckedTable, seen_as
from baracuda_core.ir.ranges import Range, Ranges
from baracuda_core.schedules.attention.mods import FIRST, PAIR, QUERY, Mods, Term

_MOST_ORDERED_PAIRS = 2**27
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


class _Read(NamedTuple):
    """The variant's value number `k`, at indices that are in range; with none if it broadcasts."""

    k: int
    indices: Sequence[Node] = ()


class Lowering:
    """`options` are the problem's, with the band that its mask implies."""

    def __init__(self, p: Builder, problem: Problem) -> None:
        self.p, self.variant, self.options = p, variant_of(problem), problem.options
        self.mods = mods = Mods(problem.pairs_shape(), problem.query.dtype)
        lengths = {x: max(n, 1) for x, n in zip(PAIR.values(), mods.shape)}
        self.ranges = Ranges(lengths, lambda n, dtype: mods.read(Constant(n, dtype)))
        self._made: dict[Node, Node] = {}
        self._reads: dict[Node, _Read] = {}
        self._spread: list[tuple[Ref, _Read, Ref]] = []
        if not prod(mods.shape):
            return
        mask = self._lowered(self.variant.mask, "mask_mod", TRUE)
        score = self._lowered(self.variant.score, "score_mod", mask)
        # Without a mod, kernels take the greatest product before they scale it.
        if score is not mods.product or not problem.scale > 0:
            mods.score = score
        rest = [x for x in _conjuncts(mask) if self.options.from_end or not self._joins_band(x)]
        mods.mask = reduce(lambda a, b: nodes.apply("bit_and", bool_, a, b), rest or [TRUE])
        mods.granule = self.options.tile or mods.granule

    def _lowered(self, root: Node, name: str, counts: Node) -> Node:
        """An index must be in range only where the result `counts`."""
        made, order = self._made, nodes.ordered([root], self._made)
        tables = {x.args[0] for x in order if x.op == "element"}
        for x in (x for x in order if x not in made and x not in tables):
            if x.op == "element":
                made[x] = self._element(x, name, counts)
            elif x.op == "operand" and x.value >= FIRST:
                made[x] = self._operand(x)
            else:
                args = [made[arg] for arg in x.args]
                made[x] = self.ranges.apply(x.op, x.dtype, *args) if args else x
        return made[root]

    def _operand(self, x: Node) -> Node:
        value = self.variant.values[x.value - FIRST]
        if type(value) is int and x.dtype.kind == "int":
            return self.ranges.cast(self.ranges.number(value), x.dtype)
        self._reads[made := self.mods.read(seen_as(value, x.dtype))] = _Read(x.value - FIRST)
        return made

    def _element(self, x: Node, name: str, counts: Node) -> Node:
        k = x.args[0].value - FIRST
        ref: Ref = self.variant.values[k]
        given = [self.ranges.cast(self._made[index], int64) for index in x.args[1:]]
        indices = [self._inside(*each, ref.shape, name, counts) for each in enumerate(given)]
        low, end = geometry.extent(ref.shape, ref.strides)
        offset = self._offset(indices, ref.strides, -low)
        flat = ref.view((end - low,), None, low * ref.dtype.itemsize)
        table = self.mods.read(UncheckedTable(flat, 0, self.p.bad_index(name), x.dtype))
        made = nodes.node("subscript", x.dtype, [table, offset, TRUE])
        self._reads[made] = _Read(k, indices)
        return made

    def _inside(self, axis: int, index: Node, shape: Shape, name: str, counts: Node) -> Node:
        """The index from the axis's start. One that may be out of range is clamped, and checked."""
        ranges, size, found = self.ranges, shape[axis], self.ranges[index]
        if not found.within(Range(-size, size - 1)):
            if not size or (found.slopes and counts is TRUE):
                raise OutOfRangeError(
                    f"{name} indexes axis {axis} of a tensor of shape {shape} by {found.low} to "
                    f"{found.high}, which is out of range"
                )
            raised = ranges.apply("maximum", int64, index, ranges.number(-size))
            clamped = ranges.apply("minimum", int64, raised, ranges.number(size - 1))
            bad = nodes.apply("and", bool_, ranges.apply("ne", bool_, index, clamped), counts)
            fault = self.p.fault(f"attention's {name} reads the index {{}}, which is out of range")
            alarm = self.mods.read(Alarm(fault))
            self.mods.checks.append(nodes.node("subscript", bool_, [alarm, index, bad]))
            index = clamped
        if ranges[index].low >= 0:
            return index
        negative = ranges.apply("lt", bool_, index, nodes.constant(0, int64))
        wrapped = ranges.apply("add", int64, index, ranges.number(size))
        return ranges.bounded(ranges.apply("where", int64, negative, wrapped, index), 0, size - 1)

    def _offset(self, indices: Sequence[Node], strides: Shape, start: int = 0) -> Node:
        ranges = self.ranges
        terms = [ranges.number(start)] if start else []
        for axis, (index, stride) in enumerate(zip(indices, strides), 1):
            if stride == 1 and axis == len(indices):
                terms.append(index)
            elif stride:
                terms.append(ranges.apply("mul", int64, index, ranges.number(stride)))
        terms = terms or [nodes.constant(0, int64)]
        return reduce(lambda a, b: ranges.apply("add", int64, a, b), terms)

    def _joins_band(self, test: Node) -> bool:
        """Narrows the band by a test that bounds j - i, and says if that stands for it in full."""
        bounds = self._bounds(test) or []
        for side, most in bounds:
            known: Any = getattr(self.options, side)
            reach: Any = max(most if known == UNBOUNDED else min(known, most), 0)
            self.options = self.options._replace(**{side: reach})
        return bool(bounds) and all(most >= 0 for _, most in bounds)

    def _bounds(self, test: Node) -> list[tuple[str, int]] | None:
        """How far to the left or the right it lets a query see."""
        op = test.op
        if op == "not":
            op, test = _OPPOSITE.get(test.args[0].op, ""), test.args[0]
        if op not in _OPPOSITE or test.args[0].dtype.kind != "int":
            return None
        small, large = test.args if op[0] == "l" else test.args[::-1]
        ranges, zero = self.ranges, self.ranges[nodes.constant(0, int64)]
        sides = [ranges[small.args[0] if small.op == "abs" else small]]
        sides += [ranges.difference(zero, sides[0])] * (small.op == "abs")
        found = []
        for side in sides:  # slope * (j - i) + origin must be at most 0, or below it
            match ranges.difference(side, ranges[large]):
                case Range(_, _, (0, 0, against, slope), origin) if slope and slope == -against:
                    most = (-origin - (op[1] == "t")) // abs(slope)
                    found.append(("right" if slope > 0 else "left", most))
                case _:
                    return None
        return found

    def differentiate(self, grads: Sequence[Ref | None], ordered: bool) -> None:
        """`grads` are wide zeros for `Problem.sides`. The backward pass and then `collect` add to
        them. Terms that are spread over the pairs first are summed in a fixed order."""
        mods, p, targets = self.mods, self.p, dict(zip(self.variant.sides, grads))
        for source in nodes.ordered([mods.score] if mods.score else []):
            if not (read := self._reads.get(source)) or not (target := targets.get(read.k)):
                continue
            by_query = mods.varies(source, QUERY)
            if read.indices and (p.on_host or (by_query and not ordered)):
                mods.terms.append(Term(source, self._offset(read.indices, target.strides), target))
                continue
            if not read.indices:
                target = target.reshape(*self.variant.values[read.k].shape)
                by_query = (1, 1, *target.shape)[-2] > 1
            shape = mods.shape if by_query else geometry.replaced(mods.shape, QUERY, 1)
            if read.indices and by_query and prod(shape) > max(_MOST_ORDERED_PAIRS, target.size):
                raise Refused(
                    "to fix the order of the gradient of a tensor that score_mod indexes by the "
                    "query, it holds a term for each pair, and so takes at most 2^27 pairs"
                )
            mods.differentiate(source, terms := p.zeros(shape, target.dtype))
            self._spread.append((terms, read, target))

    def collect(self) -> None:
        p, mods = self.p, self.mods
        for terms, read, target in self._spread:
            if not read.indices:
                p.copy(target, terms.sum_to(target.shape))
                continue
            offset = self._offset(read.indices, target.strides)
            shape = tuple(n if mods.varies(offset, d) else 1 for d, n in enumerate(terms.shape))
            offsets = mods.evaluated(p, offset, shape).reshape(prod(shape))
            flat: Any = target.reshape(target.size)
            p.ops.index_add(flat, 0, offsets, terms.sum_to(shape).reshape(prod(shape)), out=flat)


def _conjuncts(x: Node) -> Iterator[Node]:
    if x.op in ("and", "bit_and"):
        for arg in x.args:
            yield from _conjuncts(arg)
    elif x is not TRUE:
        yield x
