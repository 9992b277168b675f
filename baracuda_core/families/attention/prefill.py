"""The prefill ops, each as a Problem."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.attention import flash
from baracuda_core.families.attention import problem as problems
from baracuda_core.families.attention.problem import UNBOUNDED, Options, Problem, window
from baracuda_core.ir import nodes
from baracuda_core.schedules.attention.mods import FIRST

Arguments = dict[str, Any]


def flash_attention(a: Arguments) -> Problem:
    options = Options(
        a["scale"], *window(a["causal"], a["window"]), True, a["softcap"], a["dropout_p"]
    )
    return Problem(
        a["q"],
        a["k"],
        a["v"],
        options,
        a["mask"],
        a["alibi_slopes"],
        key_lengths=a["lengths"],
        generator=a["generator"],
        sinks=a["sinks"],
    )


def attention_part(a: Arguments) -> Problem:
    options = Options(a["scale"], *window(a["causal"], (UNBOUNDED, UNBOUNDED)))
    return Problem(a["q"], a["k"], a["v"], options)


def varlen_attn(a: Arguments) -> Problem:
    paged = a["block_table"] is not None
    require(a["seqused_k"] or not paged, "'block_table' needs 'seqused_k'")
    require(a["cu_seq_k"] or paged, "'cu_seq_k' is needed unless there is a 'block_table'")
    checks.at_least(0, max_q=a["max_q"], max_k=a["max_k"])
    bounds = window(False, a["window_size"], "window_size")
    options = Options(a["scale"], *bounds, max_queries=a["max_q"], max_keys=a["max_k"])
    indices = a["cu_seq_q"], a["cu_seq_k"], a["seqused_k"], a["block_table"]
    return Problem(
        a["query"], a["key"], a["value"], options, None, None, *indices, sinks=a["sinks"]
    )


def paged_attention(a: Arguments) -> Problem:
    checks.at_least(0, max_queries=a["max_queries"])
    checks.real(k_scale=a["k_scale"], v_scale=a["v_scale"])
    options = Options(
        a["scale"],
        *window(a["causal"], a["window"]),
        softcap=a["softcap"],
        max_queries=a["max_queries"],
    )
    indices = a["query_offsets"], None, a["lengths"], a["page_table"]
    problem = Problem(a["q"], a["k_pages"], a["v_pages"], options, None, None, *indices)
    problem = problem._replace(sinks=a["sinks"], v_scale=a["v_scale"])
    if a["k_scale"] is None:
        return problem
    product, k_scale = (nodes.operand(k, a["q"].dtype.wide) for k in (0, FIRST))
    mods = nodes.write((nodes.apply("mul", product.dtype, product, k_scale), nodes.TRUE))
    return problem._replace(options=options._replace(mods=mods), captured=[a["k_scale"]])


def flex_attention_traced(a: Arguments) -> Problem:
    options = Options(a["scale"], from_end=False, mods=a["mods"], integers=a["integers"])
    return Problem(a["q"], a["k"], a["v"], options, sinks=a["sinks"], captured=a["captured"])


def block_sparse_attention(a: Arguments) -> Problem:
    checks.dtype(dtypes.bool_, block_mask=a["block_mask"])
    (tile,) = checks.per_axis(2, 1, block_size=a["block_size"])
    options = Options(a["scale"], *window(a["causal"], (UNBOUNDED, UNBOUNDED)), tile=tile)
    return Problem(a["q"], a["k"], a["v"], options, a["block_mask"])


def _leading_axes(a: Arguments) -> tuple[int, ...]:
    """What scaled_dot_product_attention's batch and head axes broadcast to."""
    query, grouped = a["query"], a["enable_gqa"]
    shapes = {name: a[name].shape[:-2] for name in ("query", "key", "value")}
    for name in ("key", "value") if grouped else ():
        heads = shapes[name][-1:]
        if not (heads and query.ndim > 2 and heads[0] and query.shape[-3] % heads[0] == 0):
            rule = f"have a multiple of the heads of '{name}', for 'enable_gqa'"
            raise checks.bad_shape("query", query, rule)
        shapes[name] = (*shapes[name][:-1], 1)
    return geometry.broadcast_shapes(**shapes)


def scaled_dot_product_attention(a: Arguments) -> Problem:
    *batch, heads = (1, *_leading_axes(a))

    def in_four_axes(x: Value, heads: int) -> Value:
        shape = (*batch, heads, *x.shape[-2:])
        if x.ndim == 4 and len(batch) == 2 and x.shape == shape[1:]:
            return x
        return x.broadcast_to(shape).reshape(prod(batch), *shape[-3:])

    def heads_of(x: Value) -> int:
        return x.shape[-3] if x.ndim > 2 else 1

    key, value, mask = a["key"], a["value"], a["attn_mask"]
    if mask and mask.ndim > 3 and len(batch) > 2:
        mask = in_four_axes(mask, heads_of(mask))
    shared = max(heads_of(key), heads_of(value))
    options = Options(
        a["scale"], UNBOUNDED, 0 if a["is_causal"] else UNBOUNDED, False, drop_rate=a["dropout_p"]
    )
    tensors = (
        in_four_axes(a["query"], heads),
        in_four_axes(key, shared),
        in_four_axes(value, shared),
    )
    return Problem(*tensors, options, mask, generator=a["generator"])


_PROBLEMS = (
    flash_attention,
    attention_part,
    varlen_attn,
    paged_attention,
    flex_attention_traced,
    block_sparse_attention,
    scaled_dot_product_attention,
)


def problem_of(op: Op, arguments: Arguments) -> Problem:
    return next(function for function in _PROBLEMS if function.__name__ == op.name)(arguments)


def infer(op: Op, arguments: Arguments) -> tuple[Spec, Spec]:
    return problems.infer(problem_of(op, arguments), arguments)


def infer_varlen(
    arguments: Arguments, return_aux: Any, enable_gqa: bool
) -> tuple[Spec, Spec | None, Spec]:
    problem = varlen_attn(arguments)
    output, lse = problems.infer(problem, arguments)
    require(
        enable_gqa or problem.heads == problem.key_heads, "'key' has fewer heads; set 'enable_gqa'"
    )
    return output, lse.like() if return_aux and return_aux[0] else None, lse


def infer_scaled(
    query: Spec, key: Spec, value: Spec, attn_mask: Spec | None, arguments: Arguments
) -> tuple[Spec, Spec]:
    checks.min_rank(2, query=query, key=key, value=value)
    checks.dtype(query.dtype, key=key, value=value)
    checks.shape((..., query.shape[-1]), key=key)
    checks.shape((..., key.shape[-2], "size"), value=value)
    checks.within(0, 1, dropout_p=arguments["dropout_p"])
    lead = _leading_axes(arguments)
    if arguments["enable_gqa"]:
        checks.shape((..., *key.shape[-3:-1], "size"), value=value)
    checks.kind("bool", "float", attn_mask=attn_mask)
    checks.broadcasts((*lead, query.shape[-2], key.shape[-2]), attn_mask=attn_mask)
    *batch, heads = (1, *lead)
    lse = Spec((prod(batch), heads, query.shape[-2]), query.dtype.wide)
    return problems.laid_out_as(query, (*lead, query.shape[-2], value.shape[-1])), lse


def plan(p: Builder, op: Op, arguments: Arguments, outputs: list[Any]) -> None:
    problem = problem_of(op, arguments)
    output, *wanted = outputs[0], *filter(None, outputs[1:])
    output = output.reshape(*problem.query.shape[:-1], output.shape[-1])
    flash.forward(p, problem, output, wanted[0] if wanted else None)
    for lse in wanted[1:]:
        p.copy(lse, wanted[0])


def infer_part(arguments: Arguments) -> tuple[Spec, Spec, Spec]:
    output, lse = problems.infer(attention_part(arguments), arguments)
    return output, lse, lse.like()


def plan_part(p: Builder, arguments: Arguments, output: Ref, lse: Ref, mass: Ref) -> None:
    flash.forward(p, attention_part(arguments), output, lse, mass)
