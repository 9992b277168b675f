"""ring_attention. At step s a rank attends to the keys of the rank s places before it, while the
next keys arrive. Partial results merge by their log-sum-exp, in float32 or wider.

Under a causal mask, the first rank of n would idle for n - 1 steps. So the sequence is cut into 2n
chunks, and rank r works on chunks r and 2n - 1 - r. An earlier rank's first chunk is then seen by
both of ours, and a later rank's two chunks by our second alone: half a block, for every rank.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from baracuda_core.base.errors import require
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.attention import merge
from baracuda_core.families.attention.backward import gradients
from baracuda_core.families.attention.problem import Options, Problem, window
from baracuda_core.families.parallel.collectives import Collectives, Values, collectives_of
from baracuda_core.schedules.attention.problem import Upstream

_TOKENS = 2  # their axis, in the log-sum-exp too
_MERGED_SUMS = """
peak = maximum(a_lse, b_lse)
total = a_mass * exp(a_lse - peak) + b_mass * exp(b_lse - peak)
lse = peak + log(total)
lse, total * exp(peak - lse)"""


class _Span(NamedTuple):
    start: int
    length: int

    def of(self, x: Value) -> Value:
        return x if self.length == x.shape[_TOKENS] else x.narrow(_TOKENS, *self)

    def replaced(self, whole: Value, part: Value) -> Any:
        if self.length == whole.shape[_TOKENS]:
            return part
        return whole.ops.slice_scatter(whole, part, _TOKENS, self.start, sum(self))

    def added(self, whole: Value, part: Value) -> Any:
        return self.replaced(whole, self.of(whole) + part)


def _halves(tokens: int) -> tuple[_Span, _Span]:
    return _Span(0, tokens // 2), _Span(tokens // 2, tokens // 2)


class _Zigzag:
    """Moves tokens between runs, in which rank r has chunks 2r and 2r + 1, and the balanced order.

    There each rank has an even chunk and an odd one, so two permutations do it. The even chunk
    comes first on even ranks.
    """

    def __init__(self, ops: Ops, ranks: Collectives) -> None:
        self.ops, self.ranks, n = ops, ranks, ranks.size
        self.routes = [[min(c, 2 * n - 1 - c) for c in range(odd, 2 * n, 2)] for odd in (0, 1)]

    def _joined(self, *parts: Value) -> Values:
        count = len(parts) // 2
        return [self.ops.cat(pair, _TOKENS) for pair in zip(parts[:count], parts[count:])]

    def _swapped_on_odd_ranks(self, *parts: Value) -> Values:
        count, odd = len(parts) // 2, range(1, self.ranks.size, 2)
        return self.ranks.branch(odd, lambda *x: x[count:] + x[:count], lambda *x: x, *parts)

    def _split(self, values: Values) -> Values:
        return [half.of(x) for half in _halves(values[0].shape[_TOKENS]) for x in values]

    def _sent(self, parts: Values, routes: list[list[int]]) -> Values:
        count = len(parts) // 2
        arrivals = [self.ranks.send(*pair) for pair in zip((parts[:count], parts[count:]), routes)]
        return [part for receive in arrivals for part in receive()]

    def there(self, *values: Value) -> Values:
        arrived = self._sent(self._split(values), self.routes)
        return self._joined(*self._swapped_on_odd_ranks(*arrived))

    def back(self, *values: Value) -> Values:
        inverse = [[route.index(rank) for rank in range(len(route))] for route in self.routes]
        return self._joined(*self._sent(self._swapped_on_odd_ranks(*self._split(values)), inverse))


class _Ring:
    def __init__(
        self,
        ops: Ops,
        ranks: Collectives,
        q: Value,
        causal: bool,
        scale: float | None,
        zigzag: bool,
    ) -> None:
        self.ops, self.ranks, self.causal, self.scale = ops, ranks, causal, scale
        tokens = q.shape[_TOKENS]
        self.balanced = causal and tokens % 2 == 0
        moves = self.balanced and not zigzag and ranks.size > 1
        self.order = _Zigzag(ops, ranks) if moves else None

    def _pass_on(self, *values: Value) -> Callable[[], Values]:
        size = self.ranks.size
        return self.ranks.send(values, [(rank + 1) % size for rank in range(size)])

    def _visit(
        self, step: int, work: Callable[..., Values], q: Value, k: Value, *state: Value
    ) -> Any:
        """work(queries, keys, *state) on the spans of this step, at which ranks from `step` on
        hold an earlier rank's keys."""
        queries, keys = _Span(0, q.shape[_TOKENS]), _Span(0, k.shape[_TOKENS])
        if not self.causal:
            return work(queries, keys, *state)
        if self.balanced:
            first, second = _halves(keys.length)
            steps = partial(work, queries, first), partial(work, second, keys)
            return self.ranks.branch(range(step, self.ranks.size), *steps, *state)
        whole = partial(work, queries, keys)
        return self.ranks.branch(range(step, self.ranks.size), whole, lambda *x: x, *state)

    def _attend(
        self, q: Value, k: Value, v: Value, queries: _Span, keys: _Span, *state: Value
    ) -> Values:
        """`state` is the output, the log-sum-exp and the mass so far."""
        block = self.ops.attention_part(queries.of(q), keys.of(k), keys.of(v), False, self.scale)
        both, wide = dict(zip(merge.OF_TWO, (*map(queries.of, state), *block))), state[0].dtype
        a, b = both.pop("a"), both.pop("b")
        columns = {name: x.unsqueeze(-1) for name, x in both.items()}
        merged = self.ops.map(merge.TWO, wide, a=a, b=b, **columns)
        sums = self.ops.map(_MERGED_SUMS, [wide] * 2, **both)
        return [*map(queries.replaced, state, (merged, *sums))]

    def forward(self, *inputs: Value) -> Values:
        q, k, v = self.order.there(*inputs) if self.order else inputs
        held: Values = k, v
        for step in range(self.ranks.size):
            receive = self._pass_on(*held) if step + 1 < self.ranks.size else None
            if step == 0:
                output, *sums = self.ops.attention_part(q, k, v, self.causal, self.scale)
            else:
                work = partial(self._attend, q, held[0], held[1])
                output, *sums = self._visit(step, work, q, k, output.to(q.dtype.wide), *sums)
            held = receive() if receive else ()
        output = output.to(q.dtype)
        return *(self.order.back(output) if self.order else [output]), q, k, v, output, *sums

    def _gradients(self, causal: bool, q: Value, k: Value, v: Value, *rows: Value) -> Values:
        """Given the output, lse and mass over all keys, these are terms of the true gradients."""
        problem = Problem(q, k, v, Options(self.scale, *window(causal, (-1, -1))))
        return gradients(self.ops, problem, Upstream(rows[0], None, *rows[1:]))

    def _add_gradients(
        self, rows: Values, held: Values, queries: _Span, keys: _Span, dq: Value, *blank: Value
    ) -> Values:
        q, *upstream = map(queries.of, rows)
        own, *others = self._gradients(False, q, keys.of(held[0]), keys.of(held[1]), *upstream)
        return queries.added(dq, own), *map(keys.replaced, blank, others)

    def backward(self, grad: Value, q: Value, k: Value, v: Value, *results: Value) -> Values:
        """The sums for k and v follow them one step behind, and so arrive during the next block."""
        (grad,) = self.order.there(grad) if self.order else [grad]
        size, wide = self.ranks.size, q.dtype.wide
        receive = self._pass_on(k, v) if size > 1 else None
        dq, *sums = (x.to(wide) for x in self._gradients(self.causal, q, k, v, grad, *results))
        blank = [self.ops.zeros(x.shape, dtype=x.dtype, device=x.device) for x in (k, v)]
        for step in range(1, size):
            assert receive
            held, receive_sums = receive(), self._pass_on(*sums)
            receive = self._pass_on(*held) if step + 1 < size else None
            work = partial(self._add_gradients, (q, grad, *results), held)
            dq, *terms = self._visit(step, work, q, k, dq, *blank)
            sums = [total + term for total, term in zip(receive_sums(), terms)]
        found = [x.to(q.dtype) for x in (dq, *(self._pass_on(*sums)() if size > 1 else sums))]
        return self.order.back(*found) if self.order else found


def attention(
    ops: Ops,
    q: Value,
    k: Value,
    v: Value,
    causal: bool,
    scale: float | None,
    zigzag: bool,
    group: Any,
) -> Value:
    checks.axes("batch, heads, length, size", q=q, k=k, v=v)
    tokens, keys = q.shape[_TOKENS], k.shape[_TOKENS]
    require(keys or not tokens, "'k' is empty; each rank needs keys")
    require(tokens == keys or not causal, "with 'causal', 'q' and 'k' must have one length")
    require(tokens % 2 == 0 or not zigzag, "with 'zigzag', the length of 'q' must be even")
    ranks = collectives_of(group)
    ring = _Ring(ops, ranks, q, causal, scale, zigzag)
    return ranks.with_gradient(ring.forward, ring.backward, q, k, v)
