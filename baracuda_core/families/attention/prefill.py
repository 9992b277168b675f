"""The prefill ops, each as a Problem."""

from math import prod
from typing import Any

from baracuda_core import dtypes, geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.catalog.op import Op
from baracuda_core.errors import ArgumentTypeError, require
from baracuda_core.families.attention import flash
from baracuda_core.families.attention import problem as problems
from baracuda_core.families.attention.problem import UNBOUNDED, Options, Problem, window
from baracuda_core.families.map import elementwise
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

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
    )


def varlen_attn(a: Arguments) -> Problem:
    paged = a["block_table"] is not None
    require(a["seqused_k"] or not paged, "'block_table' needs 'seqused_k'")
    require(a["cu_seq_k"] or paged, "'cu_seq_k' is needed unless there is a 'block_table'")
    require(a["max_q"] >= 0 and a["max_k"] >= 0, "'max_q' and 'max_k' cannot be negative")
    bounds = window(False, a["window_size"], "window_size")
    options = Options(a["scale"], *bounds, max_queries=a["max_q"], max_keys=a["max_k"])
    indices = a["cu_seq_q"], a["cu_seq_k"], a["seqused_k"], a["block_table"]
    return Problem(a["query"], a["key"], a["value"], options, None, None, *indices)


def paged_attention(a: Arguments) -> Problem:
    require((a["max_queries"] or 0) >= 0, "'max_queries' cannot be negative")
    options = Options(
        a["scale"],
        *window(a["causal"], a["window"]),
        softcap=a["softcap"],
        max_queries=a["max_queries"],
    )
    indices = a["query_offsets"], None, a["lengths"], a["page_table"]
    return Problem(a["q"], a["k_pages"], a["v_pages"], options, None, None, *indices)


def block_sparse_attention(a: Arguments) -> Problem:
    if a["block_mask"].dtype is not dtypes.bool_:
        raise ArgumentTypeError(f"'block_mask' is {a['block_mask'].dtype}; pass bools")
    tile = a["block_size"] * 2 if len(a["block_size"]) == 1 else a["block_size"]
    require(len(tile) == 2 and min(tile) > 0, "'block_size' must be one or two positive sizes")
    options = Options(a["scale"], *window(a["causal"], (UNBOUNDED, UNBOUNDED)), tile=tile)
    return Problem(a["q"], a["k"], a["v"], options, a["block_mask"])


def _leading_axes(a: Arguments) -> tuple[int, ...]:
    """What scaled_dot_product_attention's batch and head axes broadcast to."""
    query, grouped = a["query"], a["enable_gqa"]
    shapes = {name: a[name].shape[:-2] for name in ("query", "key", "value")}
    for name in ("key", "value") if grouped else ():
        heads = shapes[name][-1:]
        require(
            heads and query.ndim > 2 and heads[0] and query.shape[-3] % heads[0] == 0,
            f"with 'enable_gqa', the heads of 'query' must be a multiple of those of '{name}'",
        )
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
    varlen_attn,
    paged_attention,
    block_sparse_attention,
    scaled_dot_product_attention,
)


def problem_of(op: Op, arguments: Arguments) -> Problem:
    return next(function for function in _PROBLEMS if function.__name__ == op.name)(arguments)


def infer(op: Op, arguments: Arguments) -> Any:
    output, lse = problems.infer(problem_of(op, arguments), arguments)
    return (output, lse) if "lse" in op.results else output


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
    require(
        min(query.ndim, key.ndim, value.ndim) >= 2,
        "'query', 'key' and 'value' need two axes or more",
    )
    problems.require_same_dtype(query, key=key, value=value)
    require(query.shape[-1] == key.shape[-1], "'query' and 'key' must have the same last axis")
    require(key.shape[-2] == value.shape[-2], "'key' and 'value' must have the same length")
    require(0 <= arguments["dropout_p"] <= 1, "'dropout_p' must lie in [0, 1]")
    lead = _leading_axes(arguments)
    require(
        not arguments["enable_gqa"] or key.shape[-3] == value.shape[-3],
        "'key' and 'value' must have the same heads",
    )
    problems.require_mask_dtype("attn_mask", attn_mask)
    problems.require_broadcasts("attn_mask", attn_mask, (*lead, query.shape[-2], key.shape[-2]))
    *batch, heads = (1, *lead)
    lse = Spec((prod(batch), heads, query.shape[-2]), query.dtype.wide)
    return Spec((*lead, query.shape[-2], value.shape[-1]), query.dtype), lse


def plan(p: Builder, op: Op, arguments: Arguments, outputs: list[Any]) -> None:
    problem = problem_of(op, arguments)
    output, *wanted = outputs[0], *filter(None, outputs[1:])
    output = output.reshape(*problem.query.shape[:-1], output.shape[-1])
    flash.forward(p, problem, output, wanted[0] if wanted else None)
    for lse in wanted[1:]:
        p.copy(lse, wanted[0])


def gradients(ops: Ops, problem: Problem, for_mask: bool, *upstream: Value | None) -> list[Value]:
    require(problem.page_table is None, "paged keys have no gradient")
    grads = ops.attention_backward(
        *upstream,
        *problem[:3],
        tuple(problem.options),
        *problem[4:9],
        for_mask,
        generator=problem.generator,
    )
    return list(grads)


def flash_gradient(
    ops: Ops,
    needs: set[str],
    arguments: Arguments,
    grad: Value,
    output: Value,
    lse: Value,
    grad_lse: Value | None = None,
) -> dict[str, Value]:
    grads = gradients(ops, flash_attention(arguments), "mask" in needs, grad, grad_lse, output, lse)
    return dict(zip(("q", "k", "v", "mask"), grads))


def varlen_gradient(
    ops: Ops,
    arguments: Arguments,
    grad: Value,
    grad_lse: Value | None,
    output: Value,
    kept_lse: Value,
) -> dict[str, Value]:
    grads = gradients(ops, varlen_attn(arguments), False, grad, grad_lse, output, kept_lse)
    return dict(zip(("query", "key", "value"), grads))


def scaled_gradient(
    ops: Ops,
    needs: set[str],
    arguments: Arguments,
    grad: Value,
    output: Value,
    lse: Value,
    grad_lse: Value | None = None,
) -> dict[str, Value]:
    problem, lead = scaled_dot_product_attention(arguments), output.shape[:-2]
    grad, output = (x.reshape(*lse.shape, x.shape[-1]) for x in (grad, output))
    grads = gradients(ops, problem, "attn_mask" in needs, grad, grad_lse, output, lse)
    return {
        name: x
        if x.shape == arguments[name].shape
        else x.reshape(*lead[:-1], *x.shape[-min(len(lead), 1) - 2 :])
        for name, x in zip(("query", "key", "value", "attn_mask"), grads)
    }


def backward_problem(arguments: Arguments) -> Problem:
    fields: Arguments = {name: arguments.get(name) for name in Problem._fields}
    return Problem(**{**fields, "options": Options(*arguments["options"])})


def infer_backward(
    query: Spec, key: Spec, value: Spec, mask: Spec, for_mask: bool
) -> list[Spec | None]:
    return [x and Spec(x.shape, x.dtype) for x in (query, key, value, mask if for_mask else None)]


def plan_backward(
    p: Builder,
    arguments: Arguments,
    grad: Ref,
    grad_lse: Ref | None,
    output: Ref,
    lse: Ref,
    outputs: list[Any],
) -> None:
    flash.backward(p, backward_problem(arguments), grad, grad_lse, output, lse, outputs)


def infer_cascade(
    q: Spec, prefix_k: Spec, prefix_v: Spec, k: Spec, v: Spec, lengths: Spec | None
) -> Spec:
    require(q.ndim == 3, "'q' must be [batch, heads, size]")
    query = Spec((*q.shape[:2], 1, q.shape[2]), q.dtype)
    problems.infer(
        Problem(query, k, v, Options(), key_lengths=lengths),
        {"q": query, "k": k, "v": v, "lengths": lengths},
    )
    problems.require_same_dtype(q, prefix_k=prefix_k, prefix_v=prefix_v)
    for name, prefix, own in (("prefix_k", prefix_k, k), ("prefix_v", prefix_v, v)):
        fits = prefix.ndim == 3 and prefix.shape == (own.shape[1], prefix_k.shape[1], own.shape[3])
        require(fits, f"'{name}' must be [key heads, prefix length, size]")
    return Spec((*q.shape[:2], v.shape[-1]), q.dtype)


def plan_cascade(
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
        part, lse = p.empty((*rows, v.shape[-1]), q.dtype), p.empty(rows, wide)
        flash.forward(p, problem, part, lse)
        parts += [part, lse.unsqueeze(-1)]
    a, a_lse = (
        x.reshape(key_heads, batch, grouped.shape[2], x.shape[-1]).permute(1, 0, 2, 3)
        for x in parts[:2]
    )
    merged = "share = sigmoid(a_lse - b_lse); b if a_lse == -inf else a * share + b * (1 - share)"
    elementwise(
        p, merged, output.reshape(*parts[2].shape), a=a, a_lse=a_lse, b=parts[2], b_lse=parts[3]
    )
