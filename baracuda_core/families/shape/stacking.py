"""NumPy's ways to join tensors of any rank: each adds axes of length 1 first."""

from itertools import accumulate
from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families.shape import joining, views
from baracuda_core.families.shape.aligning import raised, reshaped_gradients
from baracuda_core.families.shape.copy_many import copy_many

Way = Literal["horizontal", "vertical", "depth", "column"]


def _shape(tensor: Spec, way: Way) -> Shape:
    if way == "column":
        return tensor.shape if tensor.ndim > 1 else (tensor.size, 1)
    return raised(tensor.shape, {"horizontal": 1, "vertical": 2, "depth": 3}[way])


def _axis(first: Spec, way: Way) -> int:
    return {"horizontal": int(first.ndim > 1), "vertical": 0, "depth": 2, "column": 1}[way]


def _specs(tensors: list[Spec], way: Way) -> list[Spec]:
    return [views.reshape(tensor, _shape(tensor, way)) for tensor in tensors]


def infer(tensors: list[Spec], *, way: Way) -> Spec:
    return joining.infer_cat(_specs(tensors, way), _axis(tensors[0], way))


def composite(ops: Ops, tensors: list[Value], *, way: Way) -> Any:
    return ops.cat([t.reshape(*_shape(t, way)) for t in tensors], _axis(tensors[0], way))


def plan(p: Builder, tensors: list[Ref], output: Ref, *, way: Way) -> None:
    parts = [tensor.reshape(*_shape(tensor, way)) for tensor in tensors]
    joining.plan_cat(p, parts, _axis(tensors[0], way), output)


def gradient(grad: Value, tensors_spec: list[Spec], *, way: Way) -> list[Value | None]:
    pieces = joining.cat_gradient(grad, _specs(tensors_spec, way), _axis(tensors_spec[0], way))
    return reshaped_gradients(pieces, tensors_spec)


def infer_blocks(tensors: list[Spec]) -> Spec:
    require(all(t.ndim <= 2 for t in tensors), "'tensors' must hold tensors of at most 2 axes")
    heights, widths = zip(*(raised(tensor.shape, 2) for tensor in tensors))
    return Spec((sum(heights), sum(widths)), dtypes.result_type(tensors))


def _blocks(matrix: Value, tensors: list[Any]) -> list[Any]:
    heights, widths = zip(*(raised(tensor.shape, 2) for tensor in tensors))
    tops, lefts = accumulate(heights, initial=0), accumulate(widths, initial=0)
    return [
        matrix.narrow(0, top, height).narrow(1, left, width).reshape(*tensor.shape)
        for tensor, top, height, left, width in zip(tensors, tops, heights, lefts, widths)
    ]


def plan_blocks(p: Builder, tensors: list[Ref], output: Ref) -> None:
    copy_many(p, [*zip(_blocks(p.clear(output), tensors), tensors)])


def blocks_gradient(grad: Value, tensors_spec: list[Spec]) -> list[Value]:
    return _blocks(grad, tensors_spec)
