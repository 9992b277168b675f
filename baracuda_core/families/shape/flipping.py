"""Ops that reverse axes. Those that do not take the axes have one as the trait `axis`."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.shape import views
from baracuda_core.families.shape.remap import remap


def infer(arguments: dict[str, Any], *, axis: int | None = None) -> Spec:
    input: Spec = next(iter(arguments.values()))
    if axis is None:
        name, dims = [*arguments.items()][1]
        geometry.axes(dims, input.ndim, name)
    else:
        checks.min_rank(axis + 1, input=input)
    return input.like()


def _reverse(p: Builder, output: Ref, input: Ref, dims: Shape) -> None:
    flipped = geometry.axes(dims, input.ndim) if input.ndim else ()
    last = sum((input.shape[d] - 1) * input.strides[d] for d in flipped) * input.dtype.itemsize
    strides = [-stride if d in flipped else stride for d, stride in enumerate(input.strides)]
    backwards = input.view(input.shape, strides, last)
    if p.fusing:
        p.copy(output, backwards)
    else:
        remap(p, output, backwards, [0] * input.ndim, "constant")


def plan(p: Builder, arguments: dict[str, Any], output: Ref, *, axis: int | None = None) -> None:
    input, *given = arguments.values()
    _reverse(p, output, input, given[0] if axis is None else (axis,))


def gradient(ops: Ops, op: Op, grad: Value, arguments_spec: dict[str, Any]) -> Any:
    _, *given = arguments_spec.values()
    return getattr(ops, op.name)(grad, *given)


def infer_turn(input: Spec, k: int, dims: Shape) -> Spec:
    """The result lies in memory as the input does, so that a turn is no transposing copy."""
    checks.min_rank(2, input=input)
    require(len(geometry.axes(dims, input.ndim, "dims")) == 2, "'dims' must name two axes")
    if k % 2 == 0:
        return input.like()
    return Spec.copied(views.transpose(input.like(), *dims))


def plan_turn(p: Builder, input: Ref, k: int, dims: Shape, output: Ref) -> None:
    flipped = (), dims[1:], dims, dims[:1]
    _reverse(p, p.ops.transpose(output, *dims) if k % 2 else output, input, flipped[k % 4])


def turn_gradient(ops: Ops, grad: Value, k: int, dims: Shape) -> Any:
    return ops.rot90(grad, -k, dims)
