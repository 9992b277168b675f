"""max_unpool1d, max_unpool2d and max_unpool3d: a scatter into planes of zeros."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Sku
from baracuda_core.families import checks
from baracuda_core.families.indexing.combining import ASSIGN
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.families.indexing.scattering import scatter


def infer(
    input: Spec,
    indices: Spec,
    kernel_size: Shape,
    stride: Shape | None,
    padding: Shape,
    output_size: Shape | None,
    *,
    rank: int,
) -> Spec:
    checks.rank(rank + 1, rank + 2, input=input)
    checks.indices(indices=indices)
    checks.shape(input.shape, indices=indices)
    kernels, strides = checks.per_axis(
        rank, 1, kernel_size=kernel_size, stride=stride or kernel_size
    )
    (paddings,) = checks.per_axis(rank, 0, padding=padding)
    windows = zip(input.shape[-rank:], kernels, strides, paddings)
    sizes = tuple((n - 1) * step + kernel - 2 * pad for n, kernel, step, pad in windows)
    if output_size is not None:
        if len(output_size) not in (rank, rank + 2):
            raise checks.bad_value("output_size", output_size, f"have {rank} or {rank + 2} entries")
        if not all(m - s < n < m + s for n, m, s in zip(output_size[-rank:], sizes, strides)):
            raise checks.bad_value("output_size", output_size, f"be less than a stride off {sizes}")
        sizes = output_size[-rank:]
    if any(n < 0 for n in sizes):
        raise checks.bad_value("padding", padding, f"leave sizes of at least 0, not {sizes}")
    return Spec((*input.shape[:-rank], *sizes), input.dtype)


def _planes(x: Any, rank: int) -> Any:
    return x.reshape(*x.shape[:-rank], prod(x.shape[-rank:]))


def plan(p: Builder, sku: Sku, input: Ref, indices: Ref, output: Ref, *, rank: int) -> None:
    input, indices, output = (_planes(ref, rank) for ref in (input, indices, output))
    lookup = Lookup(indices, input.ndim - 1, p.bad_index("indices"))
    scatter(p, output, 0, input, lookup, ASSIGN, sku.entry.deterministic)


def gradient(ops: Ops, grad: Value, indices: Value, *, rank: int) -> Any:
    return ops.gather(_planes(grad, rank), -1, _planes(indices, rank)).reshape(*indices.shape)
