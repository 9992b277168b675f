"""Ops with an index for each element: gather, scatter, scatter_add and scatter_reduce."""

from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing import combining
from baracuda_core.families.indexing.combining import ASSIGN, SUM
from baracuda_core.families.indexing.constants import constant, filled
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup, widened
from baracuda_core.families.indexing.scattering import scatter
from baracuda_core.ir.operands import Exact
from baracuda_core.schedules.formulas import elementwise


def at_least_1d(ref: Ref) -> Ref:
    return ref if ref.ndim else ref.view((1,))


# From an op's own `reduce` to scatter_reduce's. None assigns.
Reductions = dict[str | None, Literal["sum", "prod", "mean", "amax", "amin"] | None]


def _require_within(index: Spec, other: Spec, name: str, free: int | None) -> None:
    ours, theirs = index.shape or (1,), other.shape or (1,)
    if index.size != 0 and (
        len(ours) != len(theirs)
        or any(d != free and a > b for d, (a, b) in enumerate(zip(ours, theirs)))
    ):
        raise ArgumentValueError(
            f"'index' has shape {index.shape} and '{name}' {other.shape}; 'index' needs the same "
            f"rank, and may be longer on no axis{'' if free is None else ' but `dim`'}"
        )


def infer_gather(input: Spec, dim: int, index: Spec, sparse_grad: bool) -> Spec:
    require(not sparse_grad, "'sparse_grad' is not offered; leave it False")
    checks.subscripts(index=index)
    _require_within(index, input, "input", geometry.axis(dim, input.ndim))
    return Spec(index.shape, input.dtype)


def plan_gather(p: Builder, input: Ref, dim: int, index: Ref, output: Ref) -> None:
    lookup = Lookup(at_least_1d(index), geometry.axis(dim, input.ndim), p.bad_index("index"))
    gather(p, at_least_1d(output), at_least_1d(input), lookup)


def gather_gradient(ops: Ops, grad: Value, input_spec: Spec, dim: int, index: Value) -> Any:
    axis = geometry.axis(dim, input_spec.ndim)
    if input_spec.ndim and index.shape == geometry.replaced(input_spec.shape, axis, 1):
        # With one index a line, nothing is added twice, and a comparison fuses.
        at = ops.arange(input_spec.shape[axis], device=grad.device)
        at = at.reshape(at.size, *(1,) * (index.ndim - 1 - axis))
        return ops.map("g if at == i else 0", grad.dtype, g=grad, at=at, i=widened(index))
    return ops.scatter_add(filled(ops, input_spec, 0), dim, index, grad)


def take_along_dim(ops: Ops, input: Value, indices: Value, dim: int | None) -> Any:
    checks.subscripts(indices=indices)
    if dim is None:
        input, indices, dim = input.reshape(input.size), indices.reshape(indices.size), 0
    checks.min_rank(1, input=input)
    checks.rank(input.ndim, indices=indices)
    axis = geometry.axis(dim, input.ndim)
    size, count = input.shape[axis], indices.shape[axis]
    lines = geometry.broadcast_shapes(
        input=geometry.replaced(input.shape, axis, 1),
        indices=geometry.replaced(indices.shape, axis, 1),
    )
    if indices.dtype.kind == "int":
        indices = ops.map("i + n if -n <= i < 0 else i", dtypes.int64, i=widened(indices), n=size)
    table = input.broadcast_to(geometry.replaced(lines, axis, size))
    return ops.gather(table, axis, indices.broadcast_to(geometry.replaced(lines, axis, count)))


def infer_scatter(
    input: Spec,
    dim: int,
    index: Spec,
    src: Spec | Number | None,
    value: Spec | Number | None = None,
    reduce: str | None = None,
    *,
    reductions: Reductions,
) -> Spec:
    checks.one_of(reductions, reduce=reduce)
    reduction = reductions[reduce]
    if reduction == "mean" and input.dtype.kind == "bool":
        raise ArgumentTypeError(f"'reduce' is {reduce!r}, which {input.dtype} does not have")
    require((src is None) != (value is None), "pass either 'src' or 'value'")
    checks.subscripts(index=index)
    _require_within(index, input, "input", geometry.axis(dim, input.ndim))
    if isinstance(src, Spec) and not src.weak:
        checks.dtype(input.dtype, src=src)
        _require_within(index, src, "src", None)
    return Spec(input.shape, input.dtype)


def plan_scatter(
    p: Builder,
    sku: Sku,
    input: Ref,
    dim: int,
    index: Ref,
    src: Ref | Number | None,
    output: Ref,
    value: Ref | Number | None = None,
    reduce: str | None = None,
    include_self: bool = True,
    *,
    reductions: Reductions,
) -> None:
    input, index, output = map(at_least_1d, (input, index, output))
    if isinstance(src, Ref) and not src.weak:
        source = src.view(index.shape, src.strides if src.ndim == index.ndim else None)
    else:
        source = constant(p, index.shape, value if src is None else src, input.dtype)
    lookup = Lookup(index, geometry.axis(dim, input.ndim), p.bad_index("index"))
    reduction, deterministic = reductions[reduce], sku.entry.deterministic
    combine = combining.BY_NAME[reduction] if reduction else ASSIGN
    if not include_self:
        # Where the same value is assigned, order cannot matter.
        identity = constant(p, index.shape, combine.identity(input.dtype), input.dtype)
        unchecked = lookup._replace(fault=None)
        scatter(p, output, input, identity, unchecked, ASSIGN, deterministic=False)
        input = output
    if reduction != "mean":
        scatter(p, output, input, source, lookup, combine, deterministic)
        return
    sums = p.empty(output.shape, input.dtype.wide)
    counts = p.empty(output.shape, dtypes.int32 if index.size < 2**31 else dtypes.int64)
    scatter(p, sums, input, source, lookup, SUM, deterministic)
    ones = constant(p, index.shape, 1, counts.dtype)
    scatter(p, counts, int(include_self), ones, lookup, SUM, deterministic)
    mean = "x / cast(maximum(n, 1))" if input.dtype.inexact else "x // maximum(n, 1)"
    elementwise(p, mean, output, x=sums, n=Exact(counts))
