"""linalg_qr."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import UnsupportedError
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.linalg.matrices import column_major, grid, identity, sides
from baracuda_core.schedules.formulas import elementwise


def infer(A: Spec, mode: str) -> tuple[Spec, Spec]:
    batch, m, n = sides(A)
    checks.one_of(("reduced", "complete", "r"), mode=mode)
    k = m if mode == "complete" else min(m, n)
    Q = Spec((0,), A.dtype) if mode == "r" else column_major((*batch, m, k), A.dtype)
    return Q, column_major((*batch, k, n), A.dtype)


def plan(p: Builder, A: Ref, Q: Ref, R: Ref) -> None:
    packed, tau = p.ops.geqrf(A)
    elementwise(p, "x if i <= j else 0", R, x=packed.narrow(-2, 0, R.shape[-2]), **grid(R))
    if not Q.size:
        return
    if Q.shape[-1] > A.shape[-1]:  # columns past the last reflector are not read
        p.copy(p.clear(Q).narrow(-1, 0, A.shape[-1]), packed)
        packed = Q
    p.ops.linalg_householder_product(packed.narrow(-1, 0, Q.shape[-1]), tau, out=Q)


def gradient(ops: Ops, grad: Value, grad_R: Value, Q: Value, R: Value, mode: str) -> Any:
    """(grad + Q H) R^-H, where H mirrors the upper triangle of grad_R R^H - Q^H grad.

    The columns of a wide A past the square only give R2 = Q^H A2.
    """
    k, n = R.shape[-2:]
    if mode == "r" or k > n:
        raise UnsupportedError(f"mode={mode!r} has no gradient for this shape; use 'reduced'")
    if n > k:
        grad_tail = grad_R.narrow(-1, k, n - k)
        grad = grad + Q @ (R.narrow(-1, k, n - k) @ grad_tail.mH)
        R, grad_R = R.narrow(-1, 0, k), grad_R.narrow(-1, 0, k)
    upper = ops.triu(grad_R @ R.mH - Q.mH @ grad)
    H = (upper + upper.mH) * (1 - identity(ops, R, k) * 0.5)
    head = ops.linalg_solve_triangular(R.mH, grad + Q @ H, upper=False, left=False)
    return ops.cat([head, Q @ grad_tail], -1) if n > k else head
