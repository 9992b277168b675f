"""logcumsumexp. A sum of exponentials is carried as weight * exp(peak), with a real peak."""

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.schedules.scan import scan
from baracuda_core.schedules.scanners import SCALED_SUM

_TERM = "real(x), exp(imag(x) * 1j) if kind == 'complex' else 1"


def infer(input: Spec, dim: int) -> Spec:
    geometry.axis(dim, input.ndim)
    return input.like()


def plan(p: Builder, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    scan(p, SCALED_SUM, _TERM, dim, output, "peak + log(weight)", reverse=reverse, x=input)


def gradient(ops: Ops, grad: Value, input: Value, dim: int, reverse: bool) -> Value:
    result: Value = ops.logcumsumexp_backward(grad, input, dim, reverse)
    return result


def plan_backward(p: Builder, grad: Ref, input: Ref, dim: int, reverse: bool, output: Ref) -> None:
    """dx[i] = sum(g[j] * exp(x[i] - y[j]) for j >= i). A rounded y would spoil the exponent, so it
    is found again, in its two parts."""
    wide = input.dtype.wide
    peaks, weights = (p.empty_like(input.like(dtype)) for dtype in (wide.real, wide))
    scan(p, SCALED_SUM, _TERM, dim, [peaks, weights], reverse=reverse, x=input)
    values = {"g": grad, "x": input, "m": peaks, "w": weights}
    term, finish = "-real(m), g / conj(w)", "weight * exp(conj(x) + peak)"
    scan(p, SCALED_SUM, term, dim, output, finish, reverse=not reverse, **values)
