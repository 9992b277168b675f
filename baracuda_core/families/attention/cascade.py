"""cascade_attention: attention to a shared prefix and to a sequence's own keys, merged."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.attention import flash, merge
from baracuda_core.families.attention import problem as problems
from baracuda_core.families.attention.problem import Options, Problem
from baracuda_core.schedules.formulas import elementwise


def infer(q: Spec, prefix_k: Spec, prefix_v: Spec, k: Spec, v: Spec, lengths: Spec | None) -> Spec:
    checks.axes("batch, heads, size", q=q)
    query = Spec((*q.shape[:2], 1, q.shape[2]), q.dtype)
    problems.infer(
        Problem(query, k, v, Options(), key_lengths=lengths),
        {"q": query, "k": k, "v": v, "lengths": lengths},
    )
    checks.dtype(q.dtype, prefix_k=prefix_k, prefix_v=prefix_v)
    checks.shape((k.shape[1], "prefix length", k.shape[3]), prefix_k=prefix_k)
    checks.shape((*prefix_k.shape[:2], v.shape[3]), prefix_v=prefix_v)
    return Spec((*q.shape[:2], v.shape[-1]), q.dtype)


def plan(
    p: Builder,
    q: Ref,
    prefix_k: Ref,
    prefix_v: Ref,
    k: Ref,
    v: Ref,
    lengths: Ref | None,
    scale: float | None,
    output: Ref,
) -> None:
    """The heads that share keys become the rows of one tile: of the whole batch, for the prefix."""
    (batch, heads, size), key_heads, wide = q.shape, k.shape[1], q.dtype.wide
    grouped = q.reshape(batch, key_heads, heads // key_heads, size)
    together = grouped.permute(1, 0, 2, 3).reshape(1, key_heads, batch * grouped.shape[2], size)
    parts = []
    for problem in (
        Problem(together, prefix_k.unsqueeze(0), prefix_v.unsqueeze(0), Options(scale)),
        Problem(grouped, k, v, Options(scale), key_lengths=lengths),
    ):
        rows = problem.query.shape[:3]
        part = p.empty((*rows, v.shape[-1]), q.dtype)
        lse, mass = p.empty(rows, wide), p.empty(rows, wide)
        flash.forward(p, problem, part, lse, mass)
        parts.append([part, lse.unsqueeze(-1), mass.unsqueeze(-1)])
    shared = (
        x.reshape(key_heads, batch, grouped.shape[2], x.shape[-1]).permute(1, 0, 2, 3)
        for x in parts[0]
    )
    operands: dict[str, Any] = dict(zip(merge.OF_TWO, (*shared, *parts[1])))
    elementwise(p, merge.TWO, output.reshape(*parts[1][0].shape), **operands)


def composite(
    ops: Ops,
    q: Value,
    prefix_k: Value,
    prefix_v: Value,
    k: Value,
    v: Value,
    lengths: Value | None,
    scale: float | None,
) -> Any:
    """Each sequence gets its own copy of the prefix."""
    keys, values = (
        ops.cat([prefix.broadcast_to((q.shape[0], *prefix.shape)), own], 2)
        for prefix, own in ((prefix_k, k), (prefix_v, v))
    )
    if lengths:
        formula = "n if n < 0 else n + prefix"
        lengths = ops.map(formula, lengths.dtype, n=lengths, prefix=prefix_k.shape[1])
    output, _ = ops.flash_attention(q.unsqueeze(2), keys, values, scale=scale, lengths=lengths)
    return output.squeeze(2)
