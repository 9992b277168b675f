"""aten's norms, distances and counts whose signatures are not ours."""

from math import inf
from typing import Any

from baracuda_core.base.dtypes import int64
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    INPUT,
    decline_if,
    filled,
    gradients,
    results,
    translates,
)


@translates("norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype")
def _norm(ops: Ops, self: Value, p: float | None, **options: Any) -> Any:
    return _vector_norm(ops, self, 2 if p is None else p, **options)


@translates("linalg_vector_norm")
def _vector_norm(ops: Ops, self: Value, ord: float, dtype: Any = None, **options: Any) -> Any:
    """The gradient of an extreme looks for it among the very bits of abs(self)."""
    if self.dtype.kind == "complex" and abs(ord) == inf:
        self, dtype = ops.abs(self.to(dtype or self.dtype)), None
    return ops.linalg_vector_norm(self, ord, dtype=dtype, **options)


@translates("dist")
def _dist(ops: Ops, self: Value, other: Value, p: float) -> Any:
    return _vector_norm(ops, self - other, p)


@translates("_foreach_norm.Scalar")
def _norms(ops: Ops, self: list[Value], ord: float, dtype: Any) -> list[Any]:
    return [ops.linalg_vector_norm(x, ord, dtype=dtype) for x in self]


@translates("_cdist_forward")
def _cdist(ops: Ops, x1: Value, x2: Value, p: float, compute_mode: int | None) -> Any:
    return ops.cdist(x1, x2, p, *["donot_use_mm_for_euclid_dist"] * (compute_mode == 2))


@translates("_euclidean_dist")
def _euclidean(ops: Ops, x1: Value, x2: Value) -> Any:
    return ops.cdist(x1, x2, 2.0, "use_mm_for_euclid_dist")


@translates("_cdist_backward")
def _cdist_backward(ops: Ops, x1: Value, x2: Value, p: float, cdist: Value, **rest: Value) -> Any:
    """Autograd sums it over a batch that was broadcast."""
    (grad,) = rest.values()  # its name depends on the release
    x1 = x1.broadcast_to((*grad.shape[:-2], *x1.shape[-2:]))
    return gradients("cdist", grad, {"x1": True}, {"output": cdist}, x1, x2, p)[0]


@translates("_pdist_forward")
def _pdist(ops: Ops, self: Value, p: float) -> Any:
    return ops.pdist(self, p)


@translates("_pdist_backward")
def _pdist_backward(ops: Ops, self: Value, p: float, pdist: Value, **rest: Value) -> Any:
    (grad,) = rest.values()
    return gradients("pdist", grad, INPUT, {"output": pdist}, self, p)[0]


@translates("logcumsumexp", "_logcumsumexp")
def _logcumsumexp(ops: Ops, self: Value, dim: int) -> Any:
    decline_if(self.dtype.kind == "complex")  # ours may differ by multiples of 2 pi i
    return ops.logcumsumexp(self, dim)


@translates("_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors")
def _histogramdd(ops: Ops, self: Value, **options: Any) -> Any:
    return ops.histogramdd(self, **options)[0]


@translates("_histogramdd_bin_edges")
def _bin_edges(ops: Ops, self: Value, **options: Any) -> Any:
    return [*ops.histogramdd(self, **options)[1]]


def _unique(name: str, *overloads: str) -> None:
    @translates(*overloads)
    def distinct(ops: Ops, self: Value, sorted: bool = True, **options: Any) -> Any:
        """What is not asked for is empty."""
        made = results(ops, name, self, **options)[: 2 + ("return_counts" in options)]
        return (*(x or filled(self, [0], 0, int64) for x in made),)


_unique("unique", "_unique", "_unique2", "unique_dim")
_unique("unique_consecutive", "unique_consecutive", "unique_dim_consecutive")
