"""fft_fftshift and fft_ifftshift."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.shape.shifting import plan_roll


def _roll(input: Spec, dim: Shape | None, sign: int) -> tuple[Shape, Shape]:
    """The shifts and the axes."""
    dims = tuple(range(input.ndim)) if dim is None else dim
    if not dims or not input.ndim:
        return (0,), (0,)
    return tuple(sign * (input.shape[d] // 2) for d in dims), dims


def infer(input: Spec, dim: Shape | None) -> Spec:
    for d in dim or ():
        geometry.axis(d, input.ndim)
    return input.like()


def plan(p: Builder, input: Ref, dim: Shape | None, output: Ref, *, sign: int) -> None:
    plan_roll(p, input, *_roll(input, dim, sign), output)


def gradient(ops: Ops, grad: Value, dim: Shape | None, *, sign: int) -> Any:
    return ops.roll(grad, *_roll(grad, dim, -sign))
