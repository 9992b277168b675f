"""roll."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.shape.remap import remap


def infer_roll(input: Spec, shifts: Shape, dims: Shape | None) -> Spec:
    if len(shifts) != (len(dims) if dims else 1):
        raise ArgumentValueError(
            f"'shifts' is {shifts}; it needs one entry for each of 'dims', or one if there are none"
        )
    for dim in dims or ():
        geometry.axis(dim, input.ndim, "dims")
    return input.like() if dims else Spec(input.shape, input.dtype)


def plan_roll(p: Builder, input: Ref, shifts: Shape, dims: Shape | None, output: Ref) -> None:
    if not dims or not input.ndim:
        input, output, dims = input.reshape(input.size), output.reshape(input.size), (0,)
    totals = [0] * input.ndim
    for shift, dim in zip(shifts, dims):
        totals[dim] = (totals[dim] + shift) % input.shape[dim]
    remap(p, output, input, totals, "circular")


def roll_gradient(ops: Ops, grad: Value, shifts: Shape, dims: Shape | None) -> Any:
    return ops.roll(grad, [-shift for shift in shifts], dims)
