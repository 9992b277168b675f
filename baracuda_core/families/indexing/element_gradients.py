"""The gradients of scatter, scatter_add and scatter_reduce."""

from collections.abc import Collection
from typing import Any

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.factors import Factors
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.indexing.elements import Reductions

Gradients = dict[str, Value | None]
# The product of a factor's fellows is that of all nonzero factors, p, over its own, x, unless a
# fellow is zero: n factors are, and z says whether its own is.


def _read(ops: Ops, src: Any, index: Value, dtype: dtypes.DType) -> Value:
    """The part of `src`, or the number, that each index stands beside."""
    if not isinstance(src, Value):
        return filled(ops, index, src, dtype)
    if not src.ndim:
        return src.to(dtype).broadcast_to(index.shape)
    part: Value = src
    for d, size in enumerate(index.shape if part.ndim == index.ndim else ()):
        part = part if size == part.shape[d] else part.narrow(d, 0, size)
    return part.reshape(*index.shape)


def _for_src(ops: Ops, grad: Value, src: Spec) -> Value:
    """Undoes `_read`."""
    if grad.size == 0:
        return filled(ops, src, 0)
    if grad.ndim != src.ndim:
        return grad.reshape(*src.shape) if src.ndim else ops.sum(grad, dtype=grad.dtype.wide)
    for d, size in enumerate(src.shape):
        if grad.shape[d] != size:
            unread = geometry.replaced(grad.shape, d, size - grad.shape[d])
            grad = ops.cat([grad, filled(ops, grad, 0, shape=unread)], d)
    return grad


def add_gradient(
    ops: Ops, needs: Collection[str], grad: Value, dim: int, index: Value, src_spec: Spec
) -> Gradients:
    for_src = _for_src(ops, ops.gather(grad, dim, index), src_spec) if "src" in needs else None
    return {"input": grad, "src": for_src}


def gradient(
    ops: Ops,
    op: Op,
    needs: Collection[str],
    grad: Value,
    input: Value,
    dim: int,
    index: Value,
    src: Any,
    value: Any = None,
    reduce: str | None = None,
    include_self: bool = True,
    *,
    reductions: Reductions,
) -> Gradients:
    reduction, dtype = reductions[reduce], grad.dtype
    if index.size == 0:
        return {"input": grad, "src": None, "value": None}
    name, given = ("value", value) if src is None else ("src", src)

    def gathered(table: Value) -> Any:
        return ops.gather(table, dim, index)

    def counted(start: Value, flags: Value) -> Any:
        return ops.scatter_add(start, dim, index, flags)

    def reduced(start: Value, values: Value) -> Any:
        if op.name == "scatter":
            return ops.scatter(start, dim, index, values, reduce=reduce)
        return ops.scatter_reduce(start, dim, index, values, reduce, include_self=include_self)

    int32 = dtypes.int32
    for_input, spread = grad, grad
    if reduction == "mean":
        n = counted(filled(ops, grad, include_self, int32), filled(ops, index, 1, int32))
        for_input = spread = ops.map("g / maximum(n, 1)", dtype, g=grad, n=n)
    if reduction in ("amax", "amin"):
        # Ties share the gradient.
        values = _read(ops, given, index, dtype)
        result = reduced(input, values)
        own = ops.map("x == y", int32, x=input, y=result)
        wins = ops.map("x == y", int32, x=values, y=gathered(result))
        spread = ops.map("g / n", dtype, g=grad, n=counted(own, wins))
        for_input = ops.map("g * w", dtype, g=spread, w=own)
        for_src = ops.map("g * w", dtype, g=gathered(spread), w=wins)
    elif reduction == "prod":
        values = _read(ops, given, index, dtype)
        own, others = Factors.of(ops, input), Factors.of(ops, values)
        starts = own[1:] if include_self else (ops.scatter(x, dim, index, 0) for x in own[1:])
        whole = Factors(reduced(own.nonzero, others.nonzero), *map(counted, starts, others[1:]))
        for_input = own.gradient(ops, grad, whole)
        for_src = others.gradient(ops, gathered(grad), Factors(*map(gathered, whole)))
    elif name not in needs:
        for_src = None
    elif reduction is None and not given.ndim:  # a place takes it once, however often it is named
        written = ops.scatter(filled(ops, grad, False, dtypes.bool_), dim, index, True)
        for_src = ops.sum(ops.where(written, grad, 0), dtype=dtype.wide)
    else:
        for_src = gathered(spread)
    if "input" in needs and (reduction is None or not include_self):
        for_input = ops.scatter(for_input, dim, index, 0)
    return {"input": for_input, name: _for_src(ops, for_src, given) if name in needs else None}
