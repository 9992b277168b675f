"""linalg_matrix_exp, by scaling and squaring: exp(A) = T(A / 2^s)^(2^s).

T is the Taylor polynomial of degree 18, evaluated in five products as Bader, Blanes and Casas do in
"Computing the matrix exponential with an optimized Taylor polynomial approximation" (2019).
"""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.linalg.matrices import grid, square, without_tf32
from baracuda_core.ir.operands import Exact
from baracuda_core.ir.reducers import MAX, SUM
from baracuda_core.schedules.formulas import elementwise, reduce

# The 1-norm up to which T's backward error is below the unit roundoff.
_REACH = {dtypes.float32: 3.01, dtypes.float64: 1.09}
# T = B2 + (B3 + C) C with C = B1 B5 + B4, where each B combines I, A, A^2, A^3 and A^6.
_COMBINATIONS = """
one = cast(1 if i == j else 0)
B1 = -0.10036558103014462 * a - 0.0080292464824115696 * a2 - 0.00089213849804572995 * a3
B2 = (0.39784974949964508 * a + 1.3678377846041172 * a2 + 0.49828962252538268 * a3
    - 0.0006378981945947233 * a6)
B3 = (-10.967639605296206 * one + 1.680158138789062 * a + 0.057177984647886551 * a2
    - 0.0069821012248805208 * a3 + 0.00003349750170860705 * a6)
B4 = (-0.090431683239081056 * one - 0.067640451907138191 * a + 0.067596130177045965 * a2
    + 0.029555257042931553 * a3 - 0.00001391802575160607 * a6)
B5 = -0.092336461936711859 * a2 - 0.016936493900208172 * a3 - 0.00001400867981820361 * a6
B1, B2, B3, B4, B5
"""
# A matrix that is not finite is scaled by NaN, and never squared.
_SCALING = """
times = ceil(log2(value / reach)) if value > reach and isfinite(value) else 0
times, exp2(-times) if isfinite(value) else nan
"""


def infer(A: Spec) -> Spec:
    square(A)
    return Spec(A.shape, A.dtype)


def plan(p: Builder, A: Ref, output: Ref) -> None:
    batch, wide = A.shape[:-2], A.dtype.wide
    if A.shape[-1] == 1:
        elementwise(p, "exp(x)", output, x=A)
        return
    columns, scale = p.empty(A.shape[:-1], wide.real), p.empty((*batch, 1, 1), wide.real)
    times, a, *B = p.empty(batch, dtypes.int32), *(p.empty(A.shape, wide) for _ in range(6))
    reduce(p, SUM, "abs(x)", [-2], columns, None, wide.real, x=Exact(A))
    reduce(p, MAX, "x", [-1], [times, scale], _SCALING, x=columns, reach=_REACH[wide.real])
    elementwise(p, "x * scale", a, x=A, scale=Exact(scale))
    with without_tf32(p):
        a2 = a @ a
        a3 = a2 @ a
        elementwise(p, _COMBINATIONS, B, a=a, a2=a2, a3=a3, a6=a3 @ a3, **grid(A))
        C, T = p.ops.matmul(B[0], B[4], out=a), a2
        elementwise(p, "c = x + b4; c, c + b3", [C, a3], x=C, b3=B[2], b4=B[3])
        p.ops.add(p.ops.matmul(a3, C, out=T), B[1], out=T)
    p.ops.square_repeatedly(T, times, out=output)


def gradient(ops: Ops, grad: Value, A: Value) -> Any:
    """The upper right block of exp([[A^H, grad], [0, A^H]]).

    That is linear in `grad`, which is brought to unit norm so that it adds no squarings.
    """
    n, wide = A.shape[-1], A.dtype.wide
    adjoint, grad = A.to(wide).mH, grad.to(wide)
    norm = ops.linalg_vector_norm(grad, 1, (-2, -1), True)
    scale = ops.map("norm if norm > 0 else 1", wide.real, norm=norm)
    zeros = ops.full((), 0, dtype=wide, device=A.device).broadcast_to(A.shape)
    rows = [ops.cat([adjoint, grad / scale], -1), ops.cat([zeros, adjoint], -1)]
    return ops.linalg_matrix_exp(ops.cat(rows, -2)).narrow(-2, 0, n).narrow(-1, n, n) * scale
