"""Ops with an index for each slice across one axis: index_select and index_add."""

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
from baracuda_core.families.indexing.combining import SUM
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.indexing.elements import at_least_1d
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter


def infer_select(input: Spec, dim: int, index: Spec) -> Spec:
    checks.subscripts(index=index)
    require(index.ndim <= 1, "'index' must be a vector; flatten it")
    dim = geometry.axis(dim, input.ndim)
    if input.ndim:
        return Spec(geometry.replaced(input.shape, dim, index.size), input.dtype)
    require(index.size == 1, "'index' must hold one index, as 'input' is 0-d")
    return Spec((), input.dtype)


def _lookup(p: Builder, input: Ref, dim: int, index: Ref) -> Lookup:
    rank = input.ndim or 1
    return Lookup.of_slices(index, dim % rank, rank, p.bad_index("index"))


def plan_select(p: Builder, input: Ref, dim: int, index: Ref, output: Ref) -> None:
    gather(p, at_least_1d(output), at_least_1d(input), _lookup(p, input, dim, index))


def select_gradient(ops: Ops, grad: Value, input_spec: Spec, dim: int, index: Value) -> Any:
    return ops.index_add(filled(ops, input_spec, 0), dim, index, grad)


def infer_add(input: Spec, dim: int, index: Spec, source: Spec, alpha: Spec | Number) -> Spec:
    checks.dtype(input.dtype, source=source)
    if alpha.dtype.inexact and not dtypes.can_cast(alpha.dtype, input.dtype):
        raise ArgumentTypeError(f"'alpha' is {alpha.dtype}, which {input.dtype} cannot hold")
    selected = infer_select(input, dim, index).shape
    if (source.shape or (1,)) != (selected or (1,)):
        raise ArgumentValueError(f"'source' has shape {source.shape}; 'index' asks for {selected}")
    return Spec(input.shape, input.dtype)


def plan_add(
    p: Builder,
    sku: Sku,
    input: Ref,
    dim: int,
    index: Ref,
    source: Ref,
    alpha: Ref | Number,
    output: Ref,
) -> None:
    lookup = _lookup(p, input, dim, index)
    output, input, source = map(at_least_1d, (output, input, source))
    scatter(p, output, input, source, lookup, SUM, sku.entry.deterministic, alpha)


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
