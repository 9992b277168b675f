"""affine_grid and its backward pass."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.ir.operands import Position
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def infer(theta: Spec, size: Shape) -> Spec:
    require(len(size) in (4, 5), "'size' must be batch, channels and 2 or 3 spatial sizes")
    require(all(type(n) is not int or n > 0 for n in size), "'size' must be positive")
    rank = len(size) - 2
    checks.shape((size[0], rank, rank + 1), theta=theta)
    return Spec((size[0], *size[2:], rank), theta.dtype)


def _coordinates(shape: Shape, align_corners: bool | None) -> tuple[list[str], dict[str, Any]]:
    """Formulas for x, y and z, each from -1 to 1 across the image, and their operands."""
    formulas = []
    operands: dict[str, Any] = {}
    for k, axis in enumerate(range(len(shape) - 2, 0, -1)):
        formulas.append(f"((cast(i{k}) - middle{k}) * step{k})")
        step = 2 / max(shape[axis] - bool(align_corners), 1)
        values = Position(shape, axis), (shape[axis] - 1) / 2, step
        operands.update(zip((f"i{k}", f"middle{k}", f"step{k}"), values))
    return formulas, operands


def plan(p: Builder, theta: Ref, align_corners: bool | None, output: Ref) -> None:
    images, rank, _ = theta.shape
    coordinates, operands = _coordinates(output.shape, align_corners)
    for k in range(rank + 1):
        operands[f"t{k}"] = theta.select(2, k).reshape(images, *(1,) * rank, rank)
    formula = " + ".join([*(f"t{k} * {x}" for k, x in enumerate(coordinates)), f"t{rank}"])
    elementwise(p, formula, output, theta.dtype.wide, **operands)


def gradient(ops: Ops, grad: Value, align_corners: bool | None) -> Any:
    return ops.affine_grid_backward(grad, align_corners)


def infer_backward(grad: Spec) -> Spec:
    return Spec((grad.shape[0], grad.ndim - 2, grad.ndim - 1), grad.dtype)


def plan_backward(p: Builder, grad: Ref, align_corners: bool | None, output: Ref) -> None:
    coordinates, operands = _coordinates(grad.shape, align_corners)
    spatial, wide = range(1, grad.ndim - 1), grad.dtype.wide
    for k, x in enumerate([*coordinates, "1"]):
        reduce(p, SUM, f"g * {x}", spatial, output.select(2, k), compute=wide, g=grad, **operands)
