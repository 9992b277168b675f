"""The gradients of draws: how each moves with its law's parameters, while its quantile stays."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.ir.operands import Position
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

# For a gamma draw z, dz/da = -(dF/da) / density. With t = z e^u that is the integral of
#   z (log z - digamma(a) + u) exp(a u - z (e^u - 1)) du
# from 0 to either infinity, of which the formula takes the one with the quicker decay. The
# substitution u = scale * exp(k - e^-k) suits the trapezoid rule, which is then good to about 1e-8.
_NODES, _FIRST, _STEP = 48, -3.3, 0.15
_GAP_AND_SCALE = """
below = -1 / (maximum(a - z, 0.0) + minimum(sqrt(a), a))
log(z) - digamma(a), below if z < a + 1 else 1 / (z - a + sqrt(z))"""
_TERM = f"""
k = {_FIRST} + {_STEP} * cast(node); u = scale * exp(k - exp(-k))
0.0 if z == 0 else {_STEP} * z * (1 + exp(-k)) * u * (gap + u) * exp(a * u - z * expm1(u))"""


def normal(ops: Ops, needs: set[str], grad: Value, generator: Value) -> dict[str, Value]:
    """The mean is added to both parts of a complex draw."""
    wide = grad.dtype.wide
    found = {"mean": grad}
    if wide.kind == "complex":
        found["mean"] = ops.map("real(g) + imag(g)", wide.real, g=grad)
    if "std" in needs:
        z = ops.normal(size=grad.shape, dtype=wide, device=grad.device, generator=generator)
        found["std"] = ops.map("real(conj(g) * z)", wide.real, g=grad, z=z)
    return found


def gamma(ops: Ops, grad: Value, a: Value, generator: Value) -> Any:
    z = ops.gamma(a, grad.shape, grad.dtype.wide, device=grad.device, generator=generator)
    return ops.map("g * slope", z.dtype, g=grad, slope=ops.gamma_slope(z, a))


def infer_slope(z: Spec) -> Spec:
    return z.like()


def plan_slope(p: Builder, z: Ref, a: Ref, output: Ref) -> None:
    gap, scale = (p.empty(z.shape, dtypes.float64) for _ in range(2))
    elementwise(p, _GAP_AND_SCALE, [gap, scale], dtypes.float64, z=z, a=a)
    node = Position((_NODES, *z.shape), 0)
    reduce(p, SUM, _TERM, [0], output, None, gap.dtype, node=node, z=z, a=a, gap=gap, scale=scale)
