"""The LU factorisation: packed, and as three matrices."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import grid, identity, sides
from baracuda_core.families.linalg.primitives import infer_getrf
from baracuda_core.families.linalg.status import deliver, raise_for, unseen
from baracuda_core.schedules.formulas import elementwise

SINGULAR = "'A' is singular: diagonal element {0} of its factor U is zero"


def factored(p: Builder, A: Ref, LU: Ref | None, pivots: Ref | None) -> tuple[Ref, Ref, Ref]:
    """LU, pivots and a status. The first two go to an op's saved results, if it has any."""
    results: tuple[Ref, Ref, Ref] = p.ops.getrf(A, out=[LU, pivots])
    return results


def infer(A: Spec) -> tuple[Spec, ...]:
    return infer_getrf(A)[:2]


def plan(p: Builder, A: Ref, pivot: bool, outputs: list[Ref], check_errors: bool = True) -> None:
    made = p.ops.getrf(A, pivot, out=[unseen(p, x) if check_errors else x for x in outputs])
    if check_errors:
        raise_for(p, made[2], SINGULAR)
    deliver(p, outputs, made)


def gradient(ops: Ops, grad: Value, LU: Value, pivots: Value) -> Any:
    """For a square A, P L^-H (tril(L^H grad, -1) + triu(grad U^H)) U^-H.

    The rest of a wide A gives U2 = L^-1 A2, and that of a tall one L2 = A2 U^-1.
    """
    _, m, n = sides(LU)
    k, axis = min(m, n), -1 if n > m else -2

    def split(x: Value) -> tuple[Value, Value]:
        return x.narrow(axis, 0, k), x.narrow(axis, k, max(m, n) - k)

    (head, tail), (grad, grad_tail) = split(LU.conj()), split(grad)
    adjoint, grad_L, grad_U = head.mT, grad, grad

    def by_L(x: Value) -> Any:
        return ops.linalg_solve_triangular(adjoint, x, upper=True, unitriangular=True)

    def by_U(x: Value) -> Any:
        return ops.linalg_solve_triangular(adjoint, x, upper=False, left=False)

    if n > m:
        grad_tail = by_L(grad_tail)
        grad_L = grad - grad_tail @ tail.mT
    elif m > n:
        grad_tail = by_U(grad_tail)
        grad_U = grad - tail.mT @ grad_tail
    lower, upper = grad_L + ops.triu(adjoint, 1) @ grad_L, grad_U @ ops.tril(adjoint)
    whole = by_U(by_L(ops.tril(lower, -1) + ops.triu(upper)))
    return ops.swap_rows(whole if m == n else ops.cat([whole, grad_tail], axis), pivots, True)


def _unpacked_specs(LU: Spec, data: bool, pivots: bool) -> tuple[Spec, ...]:
    *batch, m, n = LU.shape
    shapes = (pivots, m, m), (data, m, min(m, n)), (data, min(m, n), n)
    return tuple(Spec((*batch, *shape) if on else (0,), LU.dtype) for on, *shape in shapes)


def infer_unpacked(
    LU_data: Spec, LU_pivots: Spec, unpack_data: bool, unpack_pivots: bool
) -> tuple[Spec, ...]:
    batch, m, n = sides(LU_data, "LU_data")
    if unpack_pivots:
        checks.dtype(dtypes.int32, LU_pivots=LU_pivots)
        checks.shape((*batch, min(m, n)), LU_pivots=LU_pivots)
    return _unpacked_specs(LU_data, unpack_data, unpack_pivots)


def _unpack(p: Builder, LU: Ref, pivots: Ref, checked: bool, P: Ref, L: Ref, U: Ref) -> None:
    if P.size:
        p.ops.swap_rows(identity(p.ops, P, P.shape[-1]), pivots, True, checked=checked, out=P)
    if L.size:
        x = LU.narrow(-1, 0, L.shape[-1])
        elementwise(p, "x if i > j else cast(i == j)", L, L.dtype, x=x, **grid(L))
        elementwise(p, "x if i <= j else 0", U, x=LU.narrow(-2, 0, U.shape[-2]), **grid(U))


def plan_unpacked(p: Builder, LU_data: Ref, LU_pivots: Ref, P: Ref, L: Ref, U: Ref) -> None:
    _unpack(p, LU_data, LU_pivots, True, P, L, U)


def _packed(ops: Ops, L: Value, U: Value) -> Any:
    (m, k), n = L.shape[-2:], U.shape[-1]
    L, U = ops.pad(L, (0, n - k)) if n > k else L, ops.pad(U, (0, 0, 0, m - k)) if m > k else U
    return ops.tril(L, -1) + ops.triu(U)


def unpacked_gradient(ops: Ops, grad_L: Value, grad_U: Value, unpack_data: bool) -> Any:
    return _packed(ops, grad_L, grad_U) if unpack_data else None


def infer_factors(A: Spec, pivot: bool) -> tuple[Spec, ...]:
    pivots = infer(A)[1]
    return *_unpacked_specs(A, True, pivot), pivots


def plan_factors(
    p: Builder, A: Ref, pivot: bool, P: Ref, L: Ref, U: Ref, pivots: Ref | None
) -> None:
    LU, chosen, _ = p.ops.getrf(A, pivot)
    _unpack(p, LU, chosen, False, P, L, U)
    if pivots:
        p.copy(pivots, chosen)


def factors_gradient(
    ops: Ops, grad_L: Value, grad_U: Value, L: Value, U: Value, pivots: Value
) -> Any:
    return gradient(ops, _packed(ops, grad_L, grad_U), _packed(ops, L, U), pivots)
