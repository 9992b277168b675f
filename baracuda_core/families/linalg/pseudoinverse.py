"""linalg_pinv and linalg_matrix_rank, which drop the singular values below a threshold."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.eigen import hermitian_pairs
from baracuda_core.families.linalg.matrices import sides, square, without_tf32
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import MAX, SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_THRESHOLD = """
relative = rtol if rtol is not None else (usual if atol is None else (0 if atol > 0 else usual))
relative * largest if atol is None else maximum(atol, relative * largest)
"""


def _tolerances(A: Spec, arguments: dict[str, Any]) -> dict[str, Any]:
    """atol and rtol, for which `tol` and `rcond` are older names."""
    batch = square(A)[0] if arguments["hermitian"] else sides(A)[0]
    older = {"atol": arguments.get("tol"), "rtol": arguments.get("rcond")}
    found = {name: arguments[name] for name in older}
    if any(older.values()):
        require(not any(found.values()), "pass 'atol' and 'rtol', or their older form, not both")
        found = older
    checks.real(**found)
    checks.broadcasts(batch, **found)
    return found


def threshold(
    p: Builder, A: Spec, S: Ref, atol: Ref | Number | None, rtol: Ref | Number | float | None
) -> Ref:
    """The magnitude up to which the values S of each matrix count as zero, on a last axis of 1."""
    largest, limit = (p.empty(S.shape[:-1], S.dtype) for _ in range(2))
    reduce(p, MAX, "abs(s)", [-1], largest, "value", s=S)
    usual = S.dtype.eps * max(A.shape[-2:])
    elementwise(p, _THRESHOLD, limit, S.dtype, largest=largest, atol=atol, rtol=rtol, usual=usual)
    return limit.unsqueeze(-1)


def count_above(p: Builder, S: Ref, limit: Ref, rank: Ref) -> None:
    term = "1 if abs(s) > limit else 0"
    reduce(p, SUM, term, [-1], rank, None, dtypes.int64, s=Exact(S), limit=Exact(limit))


def divided(p: Builder, V: Ref, S: Ref, limit: Ref) -> Ref:
    """V diag(S)^+"""
    result, s, limit = p.empty_like(V), S.unsqueeze(-2), limit.unsqueeze(-2)
    elementwise(p, "v / s if abs(s) > limit else 0", result, v=V, s=Exact(s), limit=Exact(limit))
    return result


def infer(A: Spec, arguments: dict[str, Any]) -> Spec:
    _tolerances(A, arguments)
    return Spec((*A.shape[:-2], A.shape[-1], A.shape[-2]), A.dtype)


def plan(p: Builder, A: Ref, hermitian: bool, arguments: dict[str, Any], output: Ref) -> None:
    if hermitian:
        S, U = hermitian_pairs(p, A, True)
        V = U
    else:
        U, S, Vh = p.ops.linalg_svd(A, False)
        V = Vh.mH
    limit = threshold(p, A, S, **_tolerances(A, arguments))
    with without_tf32(p):
        p.ops.matmul(divided(p, V, S, limit), U.mH, out=output)


def gradient(grad: Value, A: Value, output: Value) -> Value:
    """With P = A^+: -P^H G P^H + (I - A P) G^H P P^H + P^H P G^H (I - P A), at constant rank."""
    if A.shape[-2] < A.shape[-1]:  # so that every square product is of the shorter side
        return gradient(grad.mT, A.mT, output.mT).mT
    P, adjoint, G = output, output.mH, grad.mH
    K, W = P @ G, G @ (P @ adjoint)
    return W - A @ (P @ W) + adjoint @ (K - K @ (P @ A) - K.mH)


def infer_rank(A: Spec, arguments: dict[str, Any]) -> Spec:
    _tolerances(A, arguments)
    return Spec(A.shape[:-2], dtypes.int64)


def plan_rank(p: Builder, A: Ref, hermitian: bool, arguments: dict[str, Any], output: Ref) -> None:
    if not A.size:
        p.clear(output)
        return
    S = hermitian_pairs(p, A, False)[0] if hermitian else p.ops.linalg_svdvals(A)
    tolerances = _tolerances(A, arguments)
    if arguments["tol"]:  # it is absolute even if it is 0
        tolerances["rtol"] = 0.0
    count_above(p, S, threshold(p, A, S, **tolerances), output)
