"""The gradients of the prefill ops, through attention_backward."""

from collections.abc import Sequence
from itertools import compress
from math import inf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.base.spec import Spec
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op, Sku
from baracuda_core.families.attention import flash, prefill
from baracuda_core.families.attention.prefill import Arguments
from baracuda_core.families.attention.problem import Options, Problem, laid_out_as
from baracuda_core.schedules.attention.problem import Upstream

_COPIED = "(x if scale is None else x * scale) if is_page else 0"
_OF_SINKS = """
slope = (0 if grad_lse is None else grad_lse) - sum(dy * y)
0 if sink == -inf else exp(sink - lse) * slope"""


def gradients(ops: Ops, problem: Problem, up: Upstream, sides: Sequence[int] = ()) -> list[Value]:
    """Of the queries, the keys and the values, then of these positions in `problem.sides`."""
    given = *up[:4], *problem[:3], tuple(problem.options), *problem[4:9], [*problem.captured]
    named = {"mass": up.mass, "generator": problem.generator, "sinks": problem.sinks}
    return [*leaves(ops.attention_backward(*given, (*sides,), **named))]


def _of_sinks(ops: Ops, problem: Problem, up: Upstream) -> Any:
    """A sink's value is zero, so its score's cotangent is its weight times d lse - sum(dy * y)."""
    sinks, wide, batch = problem.sinks, up.lse.dtype, problem.batch
    rows = {"dy": up.grad, "y": up.output, "lse": up.lse.unsqueeze(-1)}
    rows["grad_lse"] = up.grad_lse and up.grad_lse.unsqueeze(-1)
    if not problem.packed:
        terms = ops.along(_OF_SINKS, [-1], wide, sink=sinks.reshape(*sinks.shape, 1, 1), **rows)
        return ops.sum(terms, (2, 3))
    # A row before the first sequence or after the last has no sink.
    tokens = ops.arange(up.lse.shape[0], device=sinks.device)
    owners = ops.searchsorted(problem.query_offsets.to(tokens.dtype), tokens, right=True)
    padded = ops.pad(sinks.broadcast_to((batch, problem.heads)), (0, 0, 1, 1), value=-inf)
    own = ops.index_select(padded, 0, owners).unsqueeze(-1)
    terms = ops.along(_OF_SINKS, [-1], wide, sink=own, **rows).squeeze(-1)
    if sinks.ndim < 2:
        return terms
    blank = ops.zeros(padded.shape, dtype=wide, device=sinks.device)
    return ops.index_add(blank, 0, owners, terms).narrow(0, 1, batch)


def _through_pages(
    ops: Ops, problem: Problem, up: Upstream, sides: Sequence[int], for_pages: bool
) -> list[Any]:
    """As `gradients`. Each sequence's pages are copied end to end, in the queries' dtype. Entries
    that hold no key may be anything."""
    (count, page_size), table = problem.key.shape[:2], problem.page_table
    width, dtype = table.shape[1] if count else 0, problem.query.dtype
    entries = table.narrow(1, 0, width).reshape(problem.batch * width)
    used = ops.clamp(entries, 0, count - 1)
    is_page = ops.eq(used, entries).reshape(used.size, 1, 1, 1)
    copies = [ops.index_select(pages.to(dtype), 0, used) for pages in problem[1:3]]
    key, value = (
        ops.map(_COPIED, dtype, x=x, is_page=is_page, scale=scale).reshape(
            used.size * page_size, *x.shape[2:]
        )
        for x, scale in zip(copies, (None, problem.v_scale))
    )
    packed = problem._replace(
        key=key,
        value=value,
        options=problem.options._replace(max_keys=width * page_size),
        key_offsets=ops.arange(problem.batch + 1, device=key.device) * (width * page_size),
        page_table=None,
    )
    grad_query, grad_key, grad_value, *of_sides = gradients(ops, packed, up, sides)

    def of_pages(pages: Value, grad: Value, scale: Any = None) -> Any:
        blank = ops.zeros(pages.shape, dtype=pages.dtype.wide, device=pages.device)
        terms = grad.to(blank.dtype).reshape(*used.shape, *pages.shape[1:])
        return ops.index_add(blank, 0, used, terms, alpha=1 if scale is None else scale)

    found: list[Any] = [None, None]
    if for_pages:
        found = [
            of_pages(problem.key, grad_key),
            of_pages(problem.value, grad_value, problem.v_scale),
        ]
    return [grad_query, *found, *of_sides]


def gradient(
    ops: Ops,
    op: Op,
    needs: set[str],
    arguments: Arguments,
    grad: Value,
    output: Value,
    lse: Value | None,
    grad_lse: Value | None = None,
    kept_lse: Value | None = None,
    *,
    attends: list[str],
) -> dict[str, Any]:
    problem = prefill.problem_of(op, arguments)
    up = Upstream(grad, grad_lse, output, kept_lse or lse)
    sides = {name: k for k, name in enumerate(("mask", "alibi_slopes", "k_scale")) if name in needs}
    found: dict[str, Any] = {"sinks": _of_sinks(ops, problem, up)} if "sinks" in needs else {}
    if problem.page_table:
        made = _through_pages(
            ops, problem, up, [*sides.values()], not needs.isdisjoint(attends[1:])
        )
    else:
        made = gradients(ops, problem, up, [*sides.values()])
    if "v_scale" in needs:  # the output is linear in it
        unscaled, _ = getattr(ops, op.name)(**{**arguments, "v_scale": None})
        found["v_scale"] = ops.map("dy * y", up.lse.dtype, dy=grad, y=unscaled)
    return found | dict(zip((*attends, *sides), made, strict=True))


def flex_gradient(
    ops: Ops,
    needs: set[str],
    wanted: Sequence[bool],
    arguments: Arguments,
    grad: Value,
    output: Value,
    lse: Value,
    grad_lse: Value | None = None,
) -> dict[str, Any]:
    problem, up = prefill.flex_attention_traced(arguments), Upstream(grad, grad_lse, output, lse)
    tensors = [k for k, x in enumerate(problem.sides) if isinstance(x, Value)]
    sides = [*compress(tensors, wanted[3:])]
    q, k, v, *of_sides = gradients(ops, problem, up, sides)
    found = {"q": q, "k": k, "v": v, "captured": [*map(dict(zip(sides, of_sides)).get, tensors)]}
    return found | {"sinks": _of_sinks(ops, problem, up) if "sinks" in needs else None}


def scaled_gradient(
    ops: Ops,
    needs: set[str],
    arguments: Arguments,
    grad: Value,
    output: Value,
    lse: Value,
    grad_lse: Value | None = None,
) -> dict[str, Value]:
    problem, lead = prefill.scaled_dot_product_attention(arguments), output.shape[:-2]
    grad, output = (x.reshape(*lse.shape, x.shape[-1]) for x in (grad, output))
    grads = gradients(
        ops, problem, Upstream(grad, grad_lse, output, lse), [0] * ("attn_mask" in needs)
    )
    return {
        name: x
        if x.shape == arguments[name].shape
        else x.reshape(*lead[:-1], *x.shape[-min(len(lead), 1) - 2 :])
        for name, x in zip(("query", "key", "value", "attn_mask"), grads)
    }


def unpacked(arguments: Arguments) -> tuple[Problem, Upstream]:
    """From the arguments of attention_backward."""
    fields: Arguments = {name: arguments.get(name) for name in Problem._fields}
    problem = Problem(**{**fields, "options": Options(*arguments["options"])})
    return problem, Upstream(*(arguments[name] for name in Upstream._fields))


def infer(query: Spec, key: Spec, value: Spec, sides: Sequence[int], arguments: Arguments) -> Any:
    given = unpacked(arguments)[0].sides
    of_sides = [Spec(given[k].shape, given[k].dtype) for k in sides]
    return *(laid_out_as(x, x.shape) for x in (query, key, value)), of_sides


def plan(
    p: Builder, sku: Sku, sides: Sequence[int], arguments: Arguments, outputs: list[Any]
) -> None:
    problem, up = unpacked(arguments)
    of_sides = map(dict(zip(sides, outputs[3])).get, range(len(problem.sides)))
    flash.backward(p, problem, up, [*outputs[:3], *of_sides], sku.entry.deterministic)


def plan_atomic(
    p: Builder, sku: Sku, sides: Sequence[int], arguments: Arguments, outputs: list[Any]
) -> None:
    """On any GPU, terms for the tensors that a score_mod indexes are added as they come."""
    if not (sides and arguments["captured"]):
        raise Refused("it gains only where a score_mod reads a tensor that needs a gradient")
    plan(p, sku, sides, arguments, outputs)
