"""The decode ops, each as a Problem with one query a sequence."""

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
    return Options(arguments["scale"], arguments["window"], softcap=arguments["softcap"])


def infer(
    arguments: Arguments, q: Spec, latent_size: int | None = None, *, cache: list[str]
) -> Spec:
    checks.axes("batch, heads, size", q=q)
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
    query = q if table else Spec((*q.shape[:2], 1, q.shape[2]), q.dtype)
    key, value = (Spec(shape, q.dtype) for shape in shapes)
    offsets = table and Spec((q.shape[0] + 1,), dtypes.int32)
    problem = Problem(
        query, key, value, _options(arguments), None, None, offsets, None, lengths, table
    )
    named = {"q": query, "offsets": offsets, "latent_size" if latent_size else cache[1]: value}
    problems.infer(problem, {**arguments, **named, cache[0]: key})
    return Spec((*q.shape[:2], value.shape[-1]), q.dtype)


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
    problem = Problem(q.unsqueeze(2), k, v, _options(arguments), **indices)
    k_scale, v_scale = (arguments[name] for name in scales)
    split_keys.attend(p, problem, k_scale, v_scale, latent_size is not None, output)


_SCORES = """
s = product * scale * k_scale
s = cap * tanh(s / cap) if capped else s
s if seen else 0.0 if empty else -inf"""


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
    (batch, heads, size), wide, options = q.shape, q.dtype.wide, _options(arguments)
    k, v = (arguments[name].to(wide) for name in cache)
    if latent_size is not None:
        k = k.unsqueeze(2)
        v = k.narrow(3, 0, latent_size)
    table, lengths = arguments.get("page_table"), arguments["lengths"]
    if table and not k.shape[0]:
        table = table.narrow(1, 0, 0)
    capacity = table.shape[1] * k.shape[1] if table else k.shape[2]
    seen, empty = ops.map(
        "j < n <= capacity and (left < 0 or n - j <= left + 1), n == 0",
        [dtypes.bool_] * 2,
        j=ops.arange(capacity, device=q.device).reshape(1, 1, 1, capacity),
        n=lengths.reshape(batch, 1, 1, 1) if lengths else capacity,
        left=options.left,
        capacity=capacity,
    )
    if table:  # an entry that holds no key may be anything
        live = ops.any(seen.reshape(batch, table.shape[1], k.shape[1]), 2)
        used = ops.where(live, table, 0).reshape(table.size)
        k, v = (ops.index_select(x, 0, used).reshape(batch, capacity, *x.shape[2:]) for x in (k, v))
        k, v = k.movedim(2, 1), v.movedim(2, 1)
    k, v = (ops.where(seen.mT, x, 0) for x in (k, v))
    k_scale, v_scale = (arguments[name] for name in scales)
    scores = ops.map(
        _SCORES,
        wide,
        product=q.to(wide).reshape(batch, k.shape[1], heads // max(k.shape[1], 1), size) @ k.mT,
        scale=Problem(q, k, v, options).scale,
        k_scale=k_scale,
        cap=options.softcap,
        capped=options.softcap > 0,
        seen=seen,
        empty=empty,
    )
    output = ops.map("x * scale", wide, x=ops.softmax(scores, -1) @ v, scale=v_scale)
    return output.to(q.dtype).reshape(batch, heads, v.shape[3])
