"""The gradients of draws: how each moves with its law's parameters, while its quantile stays."""

from math import exp
from typing import Any

from baracuda_core import dtypes
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.families.map import elementwise
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

# For a gamma draw z, dz/da = -(dF/da) / density. With t = z e^u that is the integral of
#   z (log z - digamma(a) + u) exp(a u - z (e^u - 1)) du
# from 0 to either infinity, of which the formula takes the one with the quicker decay. The
# substitution u = scale * exp(k - e^-k) suits the trapezoid rule, which is then good to about 1e-8.
_STEP = 0.15
_NODES = [_STEP * n for n in range(-22, 26)]
_GAMMA_SLOPE = "\n".join(
    [
        "gap = log(z) - digamma(a); total = 0.0",
        "scale = -1 / (maximum(a - z, 0.0) + minimum(sqrt(a), a)) if z < a + 1"
        " else 1 / (z - a + sqrt(z))",
        *(
            f"u = scale * {exp(k - exp(-k))}; "
            f"total = total + {_STEP * (1 + exp(-k))} * u * (gap + u) * exp(a * u - z * expm1(u))"
            for k in _NODES
        ),
        "0.0 if z == 0 else z * total",
    ]
)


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
    elementwise(p, _GAMMA_SLOPE, output, dtypes.float64, z=z, a=a)
