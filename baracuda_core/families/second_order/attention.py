"""The backward pass of dense attention, in plain ops. It holds every score in memory."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from baracuda_core.base.dtypes import DType, bool_, int64
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.attention.backward import unpacked
from baracuda_core.families.attention.problem import UNBOUNDED, Problem
from baracuda_core.families.attention.variants import variant_of
from baracuda_core.families.map import applied
from baracuda_core.ir import nodes
from baracuda_core.ir.nodes import Node
from baracuda_core.schedules.attention.mods import FIRST, cotangents

_IN_BAND = "j < keys and -left <= j - i - shift <= right"
# The forward pass has reported any index that was out of range.
_OFFSET = "offset * n + minimum(maximum(at + n if at < 0 else at, 0), n - 1)"
_WEIGHT = "0 if score == -inf else exp(score - offset)"
_WEIGHTS = "p = 0 if mass == 0 else weight / mass; p, p * (dp - delta)"


class _Scores:
    """The variant's nodes on whole tensors. The elements that they read are gathered first."""

    def __init__(self, ops: Ops, problem: Problem, products: Value) -> None:
        self.ops, self.variant, self.shape = ops, variant_of(problem), products.shape
        options, (_, _, queries, keys) = problem.options, self.shape
        b, h, i, j = (
            ops.arange(n, device=products.device).reshape(n, *[1] * (3 - axis))
            for axis, n in enumerate(self.shape)
        )
        length = problem.key_lengths.reshape(*b.shape) if problem.key_lengths else keys
        shift = length - queries if options.from_end else 0
        left, right = (queries + keys if n == UNBOUNDED else n for n in options[1:3])
        band = ops.map(_IN_BAND, bool_, i=i, j=j, keys=length, shift=shift, left=left, right=right)
        self.values = [products, b, h, i, j, shift, *self.variant.values]
        seen = nodes.apply("and", bool_, self._operand(band, bool_), self.variant.mask)
        score = nodes.where(seen, self.variant.score, nodes.constant(-inf, products.dtype))
        self.reads: dict[Node, tuple[int, Any]] = {}  # the variant's value, and any offsets in it
        gathered: dict[Node, Node] = {}
        for x in (x for x in nodes.ordered([score]) if x.op == "element"):
            table, offsets = self.values[x.args[0].value], 0
            for at, n in zip(self._evaluate(nodes.substituted(x.args[1:], gathered)), table.shape):
                offsets = ops.map(_OFFSET, int64, offset=offsets, at=at.to(int64), n=n)
            gathered[x] = self._operand(ops.take(table.to(x.dtype), offsets), x.dtype)
            self.reads[gathered[x]] = x.args[0].value - FIRST, offsets
        (self.score,) = nodes.substituted([score], gathered)
        for x in nodes.ordered([self.score]):
            if x.op == "operand":
                self.reads.setdefault(x, (x.value - FIRST, None))

    def _operand(self, value: Value, dtype: DType) -> Node:
        self.values.append(value)
        return nodes.operand(len(self.values) - 1, dtype)

    def _evaluate(self, roots: Sequence[Node], *more: Value) -> list[Value]:
        likes = [Spec(self.shape, x.dtype) for x in roots]
        values = [*self.values, *more, self.values[0]]  # the last gives the loop its shape
        return applied.evaluate(self.ops, roots, values, self.shape, (), likes)

    def forward(self) -> Value:
        return self._evaluate([self.score])[0]

    def backward(self, ds: Value, sides: Sequence[int]) -> list[Value]:
        """The cotangents of the scaled products, and of these positions in `Problem.sides`."""
        ops, wanted = self.ops, [self.variant.sides[side] for side in sides]
        sources = [x for x, (k, _) in self.reads.items() if k in wanted]
        roots = cotangents(self.score, (nodes.operand(0, ds.dtype), *sources), len(self.values))
        of_products, *terms = self._evaluate(roots, ds)
        given = {k: x for k, x in enumerate(self.variant.values) if k in wanted}
        sums = {
            k: ops.zeros(x.shape, dtype=x.dtype.wide, device=ds.device) for k, x in given.items()
        }
        for source, term in zip(sources, terms):
            k, offsets = self.reads[source]
            total, term = sums[k], term.to(sums[k].dtype)
            if offsets is None:
                sums[k] = total + term.sum_to(total.shape)
            else:
                flat = (x.reshape(prod(x.shape)) for x in (offsets, term))
                sums[k] = ops.index_add(total.reshape(total.size), 0, *flat).reshape(*total.shape)
        return [of_products, *(sums[k] for k in wanted if k is not None)]


def backward(
    ops: Ops,
    grad: Value,
    grad_lse: Value | None,
    output: Value,
    lse: Value,
    query: Value,
    key: Value,
    value: Value,
    mass: Value | None,
    sides: Sequence[int],
    arguments: dict[str, Any],
) -> list[Any]:
    (problem, _), wide = unpacked(arguments), query.dtype.wide
    if problem.options.drop_rate or problem.packed:
        raise UnsupportedError("with dropout or packed sequences it has no second derivative")
    (batch, heads), (key_heads, keys) = query.shape[:2], key.shape[1:3]
    group = heads // max(key_heads, 1)
    k, v = (ops.repeat_interleave(x.to(wide), group, 1) for x in (key, value))
    q, g = query.to(wide) * problem.scale, grad.to(wide)
    delta = ops.sum(g * output, -1)
    through_mods = _Scores(ops, problem, q @ k.mT)
    scores = through_mods.forward()
    # These scores may be rounded otherwise than the forward pass's, so they bring their own peak.
    offset = lse if mass or not keys else ops.amax(scores, -1)
    if sinks := problem.sinks:
        offset = ops.maximum(offset, sinks := sinks.to(wide).unsqueeze(-1))
    weights = ops.map(_WEIGHT, wide, score=scores, offset=offset.unsqueeze(-1))
    total = ops.sum(weights, -1)
    total = total + ops.map(_WEIGHT, wide, score=sinks, offset=offset) if sinks else total
    p, ds = ops.map(
        _WEIGHTS,
        [wide] * 2,
        weight=weights,
        mass=(mass or total).unsqueeze(-1),
        dp=g @ v.mT,
        delta=(delta - grad_lse if grad_lse else delta).unsqueeze(-1),
    )
    raw, *of_sides = through_mods.backward(ds, sides)

    def of_key_heads(x: Value) -> Any:
        return ops.sum(x.reshape(batch, key_heads, group, *x.shape[2:]), 2).to(query.dtype)

    likes = [problem.sides[side] for side in sides]
    return [
        (raw @ k * problem.scale).to(query.dtype),
        of_key_heads(raw.mT @ q),
        of_key_heads(p.mT @ g),
        [x.reshape(*like.shape).to(like.dtype) for x, like in zip(of_sides, likes)],
    ]
