"""linalg_matrix_norm, linalg_norm and linalg_cond."""

from math import inf
from typing import Any

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import sides, square

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, inf, -inf)


def composite(
    ops: Ops, A: Value, ord: float | str, dim: Shape, keepdim: bool, dtype: DType | None
) -> Any:
    sides(A)
    if len(dim) != 2:
        raise checks.bad_value("dim", dim, "name two axes")
    checks.one_of(_ORDERS, ord=ord)
    dtype, dim = dtype or A.dtype, geometry.axes(dim, A.ndim)
    if dtype.kind != A.dtype.kind or dtypes.promote_types(A.dtype, dtype) is not dtype:
        raise ArgumentTypeError(
            f"'dtype' is {dtype}; it must be {A.dtype} or a wider {A.dtype.kind}"
        )
    if ord == "fro":
        return ops.linalg_vector_norm(A, 2, dim, keepdim, dtype=dtype)

    matrices = A.permute(*(d for d in range(A.ndim) if d not in dim), *dim)
    if ord in ("nuc", 2, -2):
        terms = ops.linalg_svdvals(matrices.to(dtype.wide))
    else:
        terms = ops.linalg_vector_norm(matrices, 1, -2 if ord in (1, -1) else -1, dtype=dtype.wide)
    if ord in (-1, -2, -inf):
        if not terms.shape[-1]:
            raise checks.bad_shape("A", A, f"not be empty, for the norm {ord}")
        norm = ops.amin(terms, -1)
    else:
        norm = ops.sum(terms, -1) if ord == "nuc" or terms.shape[-1] == 0 else ops.amax(terms, -1)
    kept = [1 if d in dim else size for d, size in enumerate(A.shape)]
    return (norm.reshape(*kept) if keepdim else norm).to(dtype.real)


def norm(
    ops: Ops,
    A: Value,
    ord: float | str | None,
    dim: Shape | None,
    keepdim: bool,
    dtype: DType | None,
) -> Any:
    if dim is not None and len(dim) not in (1, 2):
        raise checks.bad_value("dim", dim, "name one axis or two")
    if dim is None and ord is not None:
        checks.rank(1, 2, A=A)
    if isinstance(ord, str) or (ord is not None and len(dim or A.shape) == 2):
        return ops.linalg_matrix_norm(A, ord, dim or (0, 1), keepdim, dtype=dtype)
    return ops.linalg_vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)


def condition(ops: Ops, A: Value, arguments: dict[str, Any]) -> Any:
    ord = 2 if arguments["p"] is None else arguments["p"]
    checks.one_of(_ORDERS, p=ord)
    batch, m, n = sides(A)
    if ord not in (2, -2):
        square(A)
    if not A.size:
        return ops.zeros(batch, dtype=A.dtype.real, device=A.device)
    if ord in (2, -2, "nuc"):
        S = ops.linalg_svdvals(A)
        if ord == "nuc":
            return ops.sum(S, -1) * ops.sum(1 / S, -1)
        greatest, least = (ops.select(S, -1, k) for k in (0, min(m, n) - 1))
        return greatest / least if ord == 2 else least / greatest
    inverse, info = ops.linalg_inv_ex(A)
    norms = {name: ops.linalg_matrix_norm(x, ord) for name, x in (("a", A), ("b", inverse))}
    return ops.map("inf if info > 0 or isnan(a * b) else a * b", A.dtype.real, info=info, **norms)
