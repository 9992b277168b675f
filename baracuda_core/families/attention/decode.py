"""The decode ops, each as a Problem with one query a sequence."""

from typing import Any

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.catalog.op import Op
from baracuda_core.errors import ArgumentTypeError, require
from baracuda_core.families.attention import problem as problems
from baracuda_core.families.attention import split_keys
from baracuda_core.families.attention.problem import UNBOUNDED, Options, Problem
from baracuda_core.spec import Spec

Arguments = dict[str, Any]


def _cache_names(op: Op) -> list[str]:
    """Of the keys and the values."""
    names: list[str] = op.traits["cache"]
    return names


def _options(arguments: Arguments) -> Options:
    require(arguments["window"] >= UNBOUNDED, "'window' cannot be negative, but for -1")
    return Options(arguments["scale"], arguments["window"], softcap=arguments["softcap"])


def infer(op: Op, arguments: Arguments, q: Spec, latent_size: int | None = None) -> Spec:
    require(q.ndim == 3, "'q' must be [batch, heads, size]")
    names = _cache_names(op)
    k, v = (arguments[name] for name in names)
    if k.dtype not in (q.dtype, *dtypes.GROUPS["fp8"]):
        raise ArgumentTypeError(f"'{names[0]}' is {k.dtype}; convert it to {q.dtype} or FP8")
    problems.require_same_dtype(k, **{names[1]: v})
    shapes = k.shape, v.shape
    if latent_size is not None:
        require(k.ndim == 3, "'kv_pages' must be [pages, page size, size]")
        require(0 < latent_size <= k.shape[2], "'latent_size' must be from 1 to the pages' size")
        shapes = (*k.shape[:2], 1, k.shape[2]), (*k.shape[:2], 1, latent_size)

    # Pages go with packed queries, and a dense cache with a length axis.
    table, lengths = arguments.get("page_table"), arguments["lengths"]
    query = q if table else Spec((*q.shape[:2], 1, q.shape[2]), q.dtype)
    key, value = (Spec(shape, q.dtype) for shape in shapes)
    offsets = table and Spec((q.shape[0] + 1,), dtypes.int32)
    problem = Problem(
        query, key, value, _options(arguments), None, None, offsets, None, lengths, table
    )
    named = {"q": query, "offsets": offsets, "latent_size" if latent_size else names[1]: value}
    problems.infer(problem, {**arguments, **named, names[0]: key})
    return Spec((*q.shape[:2], value.shape[-1]), q.dtype)


def plan(
    p: Builder, op: Op, arguments: Arguments, q: Ref, output: Ref, latent_size: int | None = None
) -> None:
    k, v = (arguments[name] for name in _cache_names(op))
    if latent_size is not None:
        k = k.unsqueeze(2)
        v = k.narrow(3, 0, latent_size)
    indices = {"key_lengths": arguments["lengths"], "page_table": arguments.get("page_table")}
    problem = Problem(q.unsqueeze(2), k, v, _options(arguments), **indices)
    k_scale, v_scale = (arguments[name] for name in op.traits["scales"])
    split_keys.attend(p, problem, k_scale, v_scale, latent_size is not None, output)
