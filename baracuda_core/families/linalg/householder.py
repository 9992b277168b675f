"""Products of Householder reflectors: linalg_householder_product and ormqr.

cuSOLVER has no batched routine for them. A batch that our kernel does not take, and every
gradient, uses the compact form H_1 ... H_k = I - V T V^H, with
T = (I + D triu(V^H V, 1))^-1 D and D = diag(tau).
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import column_major, identity, sides, without_tf32


def _check_reflectors(A: Spec, tau: Spec, name: str) -> None:
    checks.dtype(A.dtype, tau=tau)
    batch, m, n = sides(A, name)
    checks.shape((*batch, "reflectors"), tau=tau)
    if tau.shape[-1] > min(m, n):
        raise checks.bad_shape("tau", tau, f"have at most {min(m, n)} values for each of '{name}'")


def _compact_form(ops: Ops, A: Value, tau: Value) -> tuple[Value, Value]:
    m, k, scales = A.shape[-2], tau.shape[-1], tau.unsqueeze(-1)
    V = ops.tril(A.narrow(-1, 0, k), -1) + identity(ops, A, m, k)
    overlaps, D = scales * (V.mH @ V), scales * identity(ops, A, k)
    return V, ops.linalg_solve_triangular(overlaps, D, upper=True, unitriangular=True)


def plan_compact(p: Builder, op: Op, arguments: dict[str, Any]) -> Any:
    with without_tf32(p):
        return op.composite({**arguments, "ops": p.ops})


def infer_product(A: Spec, tau: Spec) -> Spec:
    _check_reflectors(A, tau, "A")
    require(A.shape[-2] >= A.shape[-1], "'A' needs at least as many rows as columns")
    return column_major(A.shape, A.dtype)


def product(ops: Ops, A: Value, tau: Value) -> Value:
    (V, T), (m, n) = _compact_form(ops, A, tau), A.shape[-2:]
    return identity(ops, A, m, n) - V @ (T @ V.narrow(-2, 0, n).mH)


def infer_applied(input: Spec, tau: Spec, other: Spec, left: bool) -> Spec:
    _check_reflectors(input, tau, "input")
    checks.dtype(input.dtype, other=other)
    *batch, m, _ = input.shape
    checks.shape((*batch, m, "columns") if left else (*batch, "rows", m), other=other)
    return column_major(other.shape, other.dtype)


def applied(ops: Ops, input: Value, tau: Value, other: Value, left: bool, transpose: bool) -> Value:
    V, T = _compact_form(ops, input, tau)
    T = T.mH if transpose else T
    return other - (V @ (T @ (V.mH @ other)) if left else other @ V @ T @ V.mH)
