"""Ops with an index for each slice across one axis."""

from collections.abc import Collection
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing.combining import ASSIGN, SUM
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.indexing.elements import at_least_1d
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter
from baracuda_core.schedules.formulas import elementwise


def infer_select(input: Spec, dim: int, index: Spec) -> Spec:
    checks.subscripts(index=index)
    require(index.ndim <= 1, "'index' must be a vector; flatten it")
    dim = geometry.axis(dim, input.ndim)
    if input.ndim:
        return Spec(geometry.replaced(input.shape, dim, index.size), input.dtype)
    require(index.size == 1, "'index' must hold one index, as 'input' is 0-d")
    return Spec((), input.dtype)


def _lookup(p: Builder, input: Ref, dim: int, index: Ref, wraps: bool = False) -> Lookup:
    rank = input.ndim or 1
    return Lookup.of_slices(index, dim % rank, rank, p.bad_index("index"), wraps=wraps)


def plan_select(p: Builder, input: Ref, dim: int, index: Ref, output: Ref) -> None:
    gather(p, at_least_1d(output), at_least_1d(input), _lookup(p, input, dim, index))


def select_gradient(ops: Ops, grad: Value, input_spec: Spec, dim: int, index: Value) -> Any:
    return ops.index_add(filled(ops, input_spec, 0), dim, index, grad)


def infer_write(
    input: Spec, dim: int, index: Spec, source: Spec, alpha: Spec | Number | None = None
) -> Spec:
    checks.dtype(input.dtype, source=source)
    if alpha and alpha.dtype.inexact and not dtypes.can_cast(alpha.dtype, input.dtype):
        raise ArgumentTypeError(f"'alpha' is {alpha.dtype}, which {input.dtype} cannot hold")
    selected = infer_select(input, dim, index).shape
    if (source.shape or (1,)) != (selected or (1,)):
        raise ArgumentValueError(f"'source' has shape {source.shape}; 'index' asks for {selected}")
    return Spec(input.shape, input.dtype)


def plan_write(
    p: Builder,
    sku: Sku,
    input: Ref,
    dim: int,
    index: Ref,
    source: Ref,
    output: Ref,
    alpha: Ref | Number | None = None,
) -> None:
    """Adds if there is an `alpha`, and else assigns."""
    lookup = _lookup(p, input, dim, index)
    output, input, source = map(at_least_1d, (output, input, source))
    scatter(
        p, output, input, source, lookup, SUM if alpha else ASSIGN, sku.entry.deterministic, alpha
    )


def add_gradient(
    ops: Ops,
    needs: Collection[str],
    grad: Value,
    dim: int,
    index: Value,
    source: Value,
    alpha: Any,
) -> dict[str, Value]:
    found = {"input": grad}
    if "source" not in needs and "alpha" not in needs:
        return found
    rows = ops.index_select(grad, dim, index).reshape(*source.shape)
    if "alpha" in needs:
        found["alpha"] = ops.map("g * conj(x)", grad.dtype.wide, g=rows, x=source)
    if not (isinstance(alpha, int | float) and alpha == 1):
        rows = ops.map("g * conj(alpha)", grad.dtype, g=rows, alpha=alpha)
    return {**found, "source": rows}


def copy_gradient(
    ops: Ops, needs: Collection[str], grad: Value, dim: int, index: Value, source_spec: Spec
) -> dict[str, Value]:
    found = {}
    if "input" in needs:
        found["input"] = ops.index_fill(grad, dim, index, 0)
    if "source" in needs:
        found["source"] = ops.index_select(grad, dim, index).reshape(*source_spec.shape)
    return found


def infer_fill(input: Spec, dim: int, index: Spec, value: Spec | Number) -> Spec:
    if input.dtype.kind != "complex":
        checks.real(value=value)
    infer_select(input if input.ndim else Spec((1,)), dim, index)
    return Spec(input.shape, input.dtype)


def plan_fill(
    p: Builder, input: Ref, dim: int, index: Ref, value: Ref | Number, output: Ref
) -> None:
    lookup = _lookup(p, input, dim, index, wraps=True)
    output, input = map(at_least_1d, (output, input))
    # The walk follows the source's strides, and moves packs only where that is dense.
    source = p.empty(output.shape[lookup.dim + 1 :], output.dtype)
    elementwise(p, "value", source, output.dtype.wide, value=value)
    source = source.broadcast_to(geometry.replaced(output.shape, lookup.dim, index.size))
    # Where the same value is assigned, order cannot matter.
    scatter(p, output, input, source, lookup, ASSIGN, deterministic=False)


def fill_gradient(
    ops: Ops, needs: Collection[str], grad: Value, dim: int, index: Value
) -> dict[str, Value]:
    found = {}
    if "input" in needs:
        found["input"] = ops.index_fill(grad, dim, index, 0)
    if "value" in needs:  # a slice takes it once, however often it is named
        line = [size if d == dim % grad.ndim else 1 for d, size in enumerate(grad.shape)]
        written = ops.index_fill(filled(ops, grad, False, dtypes.bool_, (*line,)), dim, index, True)
        found["value"] = ops.sum(ops.where(written, grad, 0), dtype=grad.dtype.wide)
    return found


def index_reduce(
    ops: Ops, input: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool
) -> Any:
    checks.one_of(("prod", "mean", "amax", "amin"), reduce=reduce)
    infer_write(input, dim, index, source)
    source = source if source.ndim else source.reshape(1)
    line = geometry.replaced((1,) * source.ndim, dim % source.ndim, index.size)
    indices = index.reshape(*line).broadcast_to(source.shape)
    return ops.scatter_reduce(input, dim, indices, source, reduce, include_self=include_self)
