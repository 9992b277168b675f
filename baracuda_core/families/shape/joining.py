"""cat."""

from typing import Any, TypeVar

from baracuda_core import dtypes, geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.errors import ArgumentValueError, require
from baracuda_core.spec import Spec
from baracuda_core.value import Value

S = TypeVar("S", bound=Spec)


def _joins(tensor: Spec) -> bool:
    """As in PyTorch, a tensor of shape (0,) goes with any other, and adds nothing."""
    return tensor.ndim != 1 or tensor.shape[0] != 0


def infer(tensors: list[Spec], dim: int) -> Spec:
    require(all(tensor.ndim for tensor in tensors), "'tensors' holds a 0-d tensor; use stack")
    parts, dtype = [t for t in tensors if _joins(t)], dtypes.result_type(tensors)
    if not parts:
        return Spec((0,), dtype)
    first, axis = parts[0], geometry.axis(dim, parts[0].ndim)
    for part in parts:
        if part.ndim != first.ndim or geometry.replaced(part.shape, axis) != geometry.replaced(
            first.shape, axis
        ):
            raise ArgumentValueError(
                f"'tensors' holds shapes {first.shape} and {part.shape}, which may differ "
                f"only along axis {axis}"
            )
    return Spec(
        geometry.replaced(first.shape, axis, sum(part.shape[axis] for part in parts)), dtype
    )


def _pieces(whole: Value, tensors: list[S], dim: int) -> list[Any]:
    start, pieces = 0, []
    for tensor in tensors:
        pieces.append(whole.narrow(dim, start, tensor.shape[dim]) if _joins(tensor) else None)
        start += tensor.shape[dim] if _joins(tensor) else 0
    return pieces


def plan(p: Builder, tensors: list[Ref], dim: int, output: Ref) -> None:
    for piece, tensor in zip(_pieces(output, tensors, dim), tensors):
        if piece:
            p.copy(piece, tensor)


def gradient(grad: Value, tensors_spec: list[Spec], dim: int) -> list[Value | None]:
    return _pieces(grad, tensors_spec, dim)
