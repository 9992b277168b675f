"""The decode ops, each as a Problem with a few queries a sequence."""

from math import inf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.attention import problem as problems
from baracuda_core.families.attention import split_keys
from baracuda_core.families.attention.problem import UNBOUNDED, Options, Problem

Arguments = dict[str, Any]


def _options(arguments: Arguments) -> Options:
    checks.at_least(UNBOUNDED, window=arguments["window"])
    return Options(arguments["scale"], arguments["window"], 0, softcap=arguments["softcap"])


def infer(
    arguments: Arguments, q: Spec, latent_size: int | None = None, *, cache: list[str]
) -> Spec:
    if q.ndim not in (3, 4):
        raise checks.bad_shape("q", q, "be (batch, heads, size) or (batch, tokens, heads, size)")
    batch, (heads, size) = q.shape[0], q.shape[-2:]
    if sinks := arguments["sinks"]:
        checks.kind("float", sinks=sinks)
        checks.shape((heads,), sinks=sinks)
    k, v = (arguments[name] for name in cache)
    checks.dtype(q.dtype, *dtypes.GROUPS["fp8"], **{cache[0]: k})
    checks.dtype(k.dtype, **{cache[1]: v})
    shapes = k.shape, v.shape
    if latent_size is not None:
        checks.axes("pages, page size, size", kv_pages=k)
        checks.within(1, k.shape[2], latent_size=latent_size)
        shapes = (*k.shape[:2], 1, k.shape[2]), (*k.shape[:2], 1, latent_size)

    # Pages go with packed queries, and a dense cache with a length axis.
    table, lengths = arguments.get("page_table"), arguments["lengths"]
    query = Spec((batch, heads, size) if table else (batch, heads, 1, size), q.dtype)
    key, value = (Spec(shape, q.dtype) for shape in shapes)
    offsets = table and Spec((batch + 1,), dtypes.int32)
    problem = Problem(
        query, key, value, _options(arguments), None, None, offsets, None, lengths, table
    )
    named = {"q": query, "offsets": offsets, "latent_size" if latent_size else cache[1]: value}
    problems.infer(problem, {**arguments, **named, cache[0]: key})
    return Spec((*q.shape[:-1], value.shape[-1]), q.dtype)


def plan(
    p: Builder,
    arguments: Arguments,
    q: Ref,
    output: Ref,
    latent_size: int | None = None,
    *,
    cache: list[str],
    scales: list[str],
) -> None:
    k, v = (arguments[name] for name in cache)
    if latent_size is not None:
        k = k.unsqueeze(2)
        v = k.narrow(3, 0, latent_size)
    indices = {"key_lengths": arguments["lengths"], "page_table": arguments.get("page_table")}
    if q.ndim == 3:
        q, output = q.unsqueeze(1), output.unsqueeze(1)
    queries, sinks = q.permute(0, 2, 1, 3), arguments["sinks"]
    problem = Problem(queries, k, v, _options(arguments), sinks=sinks, **indices)
    k_scale, v_scale = (arguments[name] for name in scales)
    split_keys.attend(p, problem, k_scale, v_scale, latent_size is not None, output)


_SCORES = """
s = product * scale * k_scale
s = cap * tanh(s / cap) if capped else s
s if seen else -inf"""
_SEEN = """
own = n - tokens + t
j <= own and n <= capacity and (left < 0 or own - j <= left)"""
# A token that sees no key gives all its weight to the sink, and a bad length gives NaN.
_SINKS = "(sink if n - tokens + t >= 0 else 0.0) if 0 <= n <= capacity else nan"


def composite(
    ops: Ops,
    arguments: Arguments,
    q: Value,
    latent_size: int | None = None,
    *,
    cache: list[str],
    scales: list[str],
) -> Any:
    """It holds a wide copy of each sequence's whole capacity, with zeros for the keys unseen."""
    batch, tokens, (heads, size) = q.shape[0], q.shape[1] if q.ndim == 4 else 1, q.shape[-2:]
    wide, options = q.dtype.wide, _options(arguments)
    k, v = (arguments[name].to(wide) for name in cache)
    if latent_size is not None:
        k = k.unsqueeze(2)
        v = k.narrow(3, 0, latent_size)
    table, lengths = arguments.get("page_table"), arguments["lengths"]
    if table and not k.shape[0]:
        table = table.narrow(1, 0, 0)
    capacity = table.shape[1] * k.shape[1] if table else k.shape[2]
    # Scores are [batch, key heads, tokens, group, keys].
    places = {
        "n": lengths.reshape(batch, 1, 1, 1, 1) if lengths else capacity,
        "t": ops.arange(tokens, device=q.device).reshape(1, 1, tokens, 1, 1),
        "tokens": tokens,
        "capacity": capacity,
    }
    keys = ops.arange(capacity, device=q.device)
    seen = ops.map(_SEEN, dtypes.bool_, j=keys, left=options.left, **places)
    read = ops.any(seen, 2)
    if table:  # an entry that holds no key may be anything
        live = ops.any(read.reshape(batch, table.shape[1], k.shape[1]), 2)
        used = ops.where(live, table, 0).reshape(table.size)
        k, v = (ops.index_select(x, 0, used).reshape(batch, capacity, *x.shape[2:]) for x in (k, v))
        k, v = k.movedim(2, 1), v.movedim(2, 1)
    k, v = (ops.where(read.mT, x, 0) for x in (k, v))
    k_scale, v_scale = (arguments[name] for name in scales)
    key_heads, sinks = k.shape[1], arguments["sinks"]
    group = heads // max(key_heads, 1)
    by_heads, rows = (batch, key_heads, tokens, group), (batch, key_heads, tokens * group)
    queries = q.to(wide).reshape(batch, tokens, key_heads, group, size).movedim(2, 1)
    scores = ops.map(
        _SCORES,
        wide,
        product=(queries.reshape(*rows, size) @ k.mT).reshape(*by_heads, capacity),
        scale=Problem(q, k, v, options).scale,
        k_scale=k_scale,
        cap=options.softcap,
        capped=options.softcap > 0,
        seen=seen,
    )
    sink = sinks.to(wide).reshape(key_heads, 1, group, 1) if sinks else -inf
    sunk = ops.map(_SINKS, wide, sink=sink, **places).broadcast_to((*by_heads, 1))
    weights = ops.softmax(ops.cat([scores, sunk], -1), -1).narrow(4, 0, capacity)
    output = ops.map("x * scale", wide, x=weights.reshape(*rows, capacity) @ v, scale=v_scale)
    output = output.to(q.dtype).reshape(*by_heads, v.shape[3]).movedim(1, 2)
    return output.reshape(*q.shape[:-1], v.shape[3])
