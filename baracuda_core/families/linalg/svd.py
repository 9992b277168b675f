"""linalg_svd, svd_lowrank, and linalg_svdvals."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import column_major, grid, identity, sides
from baracuda_core.families.linalg.status import NO_CONVERGENCE, raise_for, require_finite
from baracuda_core.schedules.formulas import elementwise

_DRIVERS = (None, "gesvd", "gesvdj", "gesvda")


def _decomposed(p: Builder, A: Ref, vectors: str, driver: str | None) -> tuple[Ref, Ref, Ref]:
    require_finite(p, A)
    wide = A.shape[-2] < A.shape[-1]
    U, S, Vh, status = p.ops.gesvd(A.mT if wide else A, vectors, driver != "gesvd")
    raise_for(p, status, NO_CONVERGENCE)
    return (Vh.mT, S, U.mT) if wide else (U, S, Vh)


def infer(A: Spec, full_matrices: bool, driver: str | None) -> tuple[Spec, ...]:
    batch, m, n = sides(A)
    checks.one_of(_DRIVERS, driver=driver)
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    U, Vh = (column_major((*batch, *shape), A.dtype) for shape in ((m, left), (right, n)))
    return U, Spec((*batch, min(m, n)), A.dtype.real), Vh


def plan(p: Builder, A: Ref, full_matrices: bool, driver: str | None, outputs: list[Ref]) -> None:
    if not A.size:  # any basis will do
        for basis in outputs[::2]:
            elementwise(p, "i == j", basis, **grid(basis))
        return
    for pair in zip(outputs, _decomposed(p, A, "full" if full_matrices else "reduced", driver)):
        p.copy(*pair)


# With a and b the skew parts of U^H grad_U and V^H grad_V. A term that nothing weighs is 0 even
# where singular values coincide, so that unused vectors of a low-rank matrix do no harm.
_MIDDLE = """
a = left - conj(left_t); b = right - conj(right_t)
apart = grad_s if diagonal else (0 if a + b == 0 else (a + b) / (2 * (s_j - s_i)))
apart + (0 if a == b else (a - b) / (2 * (s_j + s_i)))
"""


def gradient(
    ops: Ops, grad: Value, grad_S: Value, grad_Vh: Value, U: Value, S: Value, Vh: Value
) -> Any:
    """The vectors that full_matrices adds are arbitrary, and their gradients are ignored."""
    k, s_j = S.shape[-1], S.unsqueeze(-2)
    U, grad_U, V, grad_V = (x.narrow(-1, 0, k) for x in (U, grad, Vh.mH, grad_Vh.mH))
    wide = U.shape[-2] < V.shape[-2]
    if wide:
        U, grad_U, V, grad_V = V, grad_V, U, grad_U
    left, right = U.mH @ grad_U, V.mH @ grad_V
    products = {"left": left, "left_t": left.mT, "right": right, "right_t": right.mT}
    values = {"s_i": s_j.mT, "s_j": s_j, "grad_s": grad_S.unsqueeze(-2)}
    total = U @ ops.map(_MIDDLE, U.dtype, diagonal=identity(ops, S, k), **products, **values)
    if U.shape[-2] > k:  # U may also leave its own span
        formula = "x = grad - inside; total + (0 if x == 0 else x / s)"
        total = ops.map(formula, U.dtype, total=total, grad=grad_U, inside=U @ left, s=s_j)
    return V @ total.mH if wide else total @ V.mH


def truncated(ops: Ops, a: Value, q: int) -> tuple[Value, ...]:
    _, m, n = sides(a, "a")
    checks.within(0, min(m, n), q=q)
    U, S, Vh = ops.linalg_svd(a, False)
    return U.narrow(-1, 0, q), S.narrow(-1, 0, q), Vh.narrow(-2, 0, q)


def infer_values(A: Spec, driver: str | None) -> tuple[Spec, ...]:
    U, S, Vh = infer(A, False, driver)
    return S, U, Vh


def plan_values(
    p: Builder, A: Ref, driver: str | None, output: Ref, U: Ref | None, Vh: Ref | None
) -> None:
    if U and Vh:
        plan(p, A, False, driver, [U, output, Vh])
    else:
        p.copy(output, _decomposed(p, A, "none", driver)[1])


def values_gradient(grad: Value, U: Value, Vh: Value) -> Value:
    return (U * grad.unsqueeze(-2)) @ Vh


def vectors_gradient(
    ops: Ops, grad_U: Value, grad_Vh: Value, output: Value, U: Value, Vh: Value
) -> Any:
    return gradient(ops, grad_U, ops.zeros_like(output), grad_Vh, U, output, Vh)
