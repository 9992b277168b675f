"""Checks, layouts and small steps that the ops on batches of matrices share."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.operands import Position


def sides(matrices: Spec, name: str = "A") -> tuple[Shape, int, int]:
    """The batch axes, the rows and the columns."""
    checks.min_rank(2, **{name: matrices})
    return matrices.shape[:-2], matrices.shape[-2], matrices.shape[-1]


def square(matrices: Spec, name: str = "A") -> tuple[Shape, int]:
    batch, rows, columns = sides(matrices, name)
    if rows != columns:
        raise checks.bad_shape(name, matrices, "be square in its last two axes")
    return batch, rows


def solution_shape(A: Spec, B: Spec, left: bool) -> Shape:
    """Of X in A X = B, or in X A = B."""
    checks.dtype(A.dtype, B=B)
    (batch, m, n), (others, rows, columns) = sides(A), sides(B, "B")
    checks.shape((..., m, "columns") if left else (..., "rows", n), B=B)
    batch = geometry.broadcast_shapes(A=batch, B=others)
    return (*batch, n, columns) if left else (*batch, rows, m)


def holds_vectors(A: Spec, B: Spec) -> bool:
    """Whether the right-hand side B is one vector, or one for each matrix of A."""
    return B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1])


def column_major(shape: Shape, dtype: DType) -> Spec:
    """The layout in which the libraries work."""
    rank = len(shape)
    order = [*range(rank - 2), rank - 1, rank - 2]
    return Spec(shape, dtype, geometry.strides_in_order(shape, order))


def workspace(p: Builder, shape: Shape, dtype: DType) -> Ref:
    return p.empty(shape, dtype, column_major(shape, dtype).strides)


def filled(p: Builder, target: Ref, source: Ref) -> Ref:
    """For a routine that overwrites its operand, which may be in `target` already."""
    in_place = (target.slot, target.offset) == (source.slot, source.offset)
    return target if in_place else p.copy(target, source)


def stacked(ref: Ref, axes: int = 2) -> Ref:
    """With one batch axis before the last `axes`."""
    batch = ref.ndim - axes
    return ref.reshape(prod(ref.shape[:batch]), *ref.shape[batch:])


def diagonal(ref: Ref) -> Ref:
    batch, rows, columns = sides(ref)
    return ref.view((*batch, min(rows, columns)), (*ref.strides[:-2], sum(ref.strides[-2:])))


def grid(matrices: Spec) -> dict[str, Any]:
    """The operands `i` and `j` of a formula: an element's row and column."""
    return {"i": Position(matrices.shape[-2:], 0), "j": Position(matrices.shape[-2:], 1)}


def identity(ops: Ops, like: Spec, rows: int, columns: int | None = None) -> Value:
    columns = rows if columns is None else columns
    eye: Value = ops.eye(rows, columns, dtype=like.dtype, device=like.device)
    return eye


@contextmanager
def without_tf32(p: Builder) -> Iterator[None]:
    """Allowing TF32 is about a model's products, not about those inside a solver."""
    prefer, p.prefer = p.prefer, p.prefer._replace(allow_tf32=False)
    try:
        yield
    finally:
        p.prefer = prefer
