"""The gradients of the prefill ops, through attention_backward."""

from math import inf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op, Sku
from baracuda_core.families.attention import flash, prefill
from baracuda_core.families.attention.prefill import Arguments
from baracuda_core.families.attention.problem import Options, Problem
from baracuda_core.schedules.attention.problem import Upstream

_OF_SINKS = """
slope = (0 if grad_lse is None else grad_lse) - sum(dy * y)
0 if sink == -inf else exp(sink - lse) * slope"""


def gradients(
    ops: Ops, problem: Problem, up: Upstream, for_mask: bool = False, for_slopes: bool = False
) -> list[Value]:
    """Of the queries, the keys and the values, then of those that are asked for."""
    if problem.page_table:
        return _through_pages(ops, problem, up)
    given = *up[:4], *problem[:3], tuple(problem.options), *problem[4:9], for_mask, for_slopes
    named = {"mass": up.mass, "generator": problem.generator, "sinks": problem.sinks}
    return list(ops.attention_backward(*given, **named))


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


def _through_pages(ops: Ops, problem: Problem, up: Upstream) -> list[Value]:
    """Each sequence's pages are copied end to end. Entries that hold no key may be anything."""
    (count, page_size), table = problem.key.shape[:2], problem.page_table
    width = table.shape[1] if count else 0
    entries = table.narrow(1, 0, width).reshape(problem.batch * width)
    used = ops.clamp(entries, 0, count - 1)
    is_page = ops.eq(used, entries).reshape(used.size, 1, 1, 1)
    key, value = (
        ops.where(is_page, ops.index_select(pages, 0, used), 0).reshape(
            used.size * page_size, *pages.shape[2:]
        )
        for pages in problem[1:3]
    )
    packed = problem._replace(
        key=key,
        value=value,
        options=problem.options._replace(max_keys=width * page_size),
        key_offsets=ops.arange(problem.batch + 1, device=key.device) * (width * page_size),
        page_table=None,
    )
    grad_query, *of_copies = gradients(ops, packed, up)

    def of_pages(pages: Value, grad: Value) -> Any:
        blank = ops.zeros(pages.shape, dtype=pages.dtype.wide, device=pages.device)
        return ops.index_add(
            blank, 0, used, grad.to(blank.dtype).reshape(*used.shape, *pages.shape[1:])
        )

    return [grad_query, *map(of_pages, problem[1:3], of_copies)]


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
) -> dict[str, Value]:
    sides = {name: name in needs for name in ("mask", "alibi_slopes")}
    up = Upstream(grad, grad_lse, output, kept_lse or lse)
    problem = prefill.problem_of(op, arguments)
    found = gradients(ops, problem, up, *sides.values())
    names = *attends, *(name for name, wanted in sides.items() if wanted)
    of_sinks = {"sinks": _of_sinks(ops, problem, up)} if "sinks" in needs else {}
    return dict(zip(names, found, strict=True)) | of_sinks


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
    grads = gradients(ops, problem, Upstream(grad, grad_lse, output, lse), "attn_mask" in needs)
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


def infer(
    query: Spec,
    key: Spec,
    value: Spec,
    mask: Spec | None,
    slopes: Spec | None,
    for_mask: bool,
    for_slopes: bool,
) -> list[Spec | None]:
    sides = mask if for_mask else None, slopes if for_slopes else None
    return [x and Spec(x.shape, x.dtype) for x in (query, key, value, *sides)]


def plan(p: Builder, sku: Sku, arguments: Arguments, outputs: list[Any]) -> None:
    flash.backward(p, *unpacked(arguments), outputs, sku.entry.deterministic)
