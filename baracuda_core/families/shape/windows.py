"""unfold_copy: windows that start at evenly spaced positions of an axis."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.shape.padding import pad_axis


def infer_unfold(input: Spec, dimension: int, size: int, step: int) -> Spec:
    axis = geometry.axis(dimension, input.ndim, "dimension")
    length = input.shape[axis] if input.ndim else 1
    require(step > 0, "'step' must be positive")
    checks.within(0, length, size=size)
    windows = geometry.replaced(input.shape, axis, (length - size) // step + 1)
    return Spec((*windows, size) if input.ndim else (size,), input.dtype)


def plan_unfold(p: Builder, input: Ref, dimension: int, step: int, output: Ref) -> None:
    if input.ndim:
        stride = input.strides[dimension]
        strides = geometry.replaced(input.strides, dimension % input.ndim, stride * step)
        input = input.view(output.shape, (*strides, stride))
    p.copy(output, input)


def _antidiagonal_sums(ops: Ops, terms: Value) -> Value:
    """sums[..., n, :] adds terms[..., i, j, :] over i + j = n. Rows padded to one length and read
    at a length one less each start one place later."""
    if terms.shape[-3] > terms.shape[-2]:
        terms = terms.movedim(-2, -3)
    *batch, rows, columns, width = terms.shape
    if rows == 1:
        return terms.squeeze(-3)
    flat = pad_axis(ops, terms, -2, 0, rows).reshape(*batch, rows * (columns + rows), width)
    length = columns + rows - 1
    skewed = flat.narrow(-2, 0, rows * length).reshape(*batch, rows, length, width)
    return skewed.sum_to((*batch, 1, length, width)).squeeze(-3)


def unfold_gradient(
    ops: Ops, grad: Value, input_spec: Spec, dimension: int, size: int, step: int
) -> Any:
    """With windows cut into pieces one step long, piece j of window i falls on piece i + j."""
    if size == 0:
        return ops.zeros(input_spec.shape, dtype=grad.dtype, device=grad.device)
    if not input_spec.ndim:
        return grad.reshape()
    axis = dimension % input_spec.ndim
    windows, length = grad.movedim(axis, -2), input_spec.shape[axis]
    step = min(step, length)
    pieces = ceil_div(size, step)
    windows = pad_axis(ops, windows, -1, 0, pieces * step - size)
    sums = _antidiagonal_sums(ops, windows.reshape(*windows.shape[:-1], pieces, step))
    line = sums.reshape(*sums.shape[:-2], sums.shape[-2] * step)
    return pad_axis(ops, line, -1, 0, length - line.shape[-1]).movedim(-1, axis)
