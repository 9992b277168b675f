"""Evenly spaced positions of one axis: views of them, and copies in which they are replaced."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import OutOfRangeError, require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import is_symbolic
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.families.shape.copy_many import copy_many
from baracuda_core.families.shape.padding import pad_axis


def _axis(input: Spec, dim: int) -> int:
    require(input.ndim, "'input' is 0-d, and has no axis to slice")
    return geometry.axis(dim, input.ndim)


def read_start(start: Value) -> Value:
    checks.kind("int", "uint", start=start)
    checks.rank(0, start=start)
    return start


def narrow(input: Spec, dim: int, start: int, length: int) -> View:
    dim = _axis(input, dim)
    size, shape = input.shape[dim], geometry.replaced(input.shape, dim, length)
    if is_symbolic(start):  # it may depend on the data, and is checked when it is known
        return View(shape, input.dtype, input.strides)
    first = start + size if start < 0 else start
    if first < 0 or length < 0 or first + length > size:
        raise OutOfRangeError(f"'start' {start} and 'length' {length} leave an axis of size {size}")
    offset = first * input.strides[dim] * input.dtype.itemsize
    return View(shape, input.dtype, input.strides, offset)


def narrow_gradient(ops: Ops, grad: Value, input_spec: Spec, dim: int, start: int) -> Any:
    dim %= grad.ndim
    size = input_spec.shape[dim]
    before = start + size if start < 0 else start
    return pad_axis(ops, grad, dim, before, size - before - grad.shape[dim])


def select(input: Spec, dim: int, index: int) -> View:
    dim = _axis(input, dim)
    if not -(size := input.shape[dim]) <= index < size:
        raise OutOfRangeError(f"'index' is {index}, which is outside an axis of size {size}")
    shape, strides = (geometry.replaced(each, dim) for each in (input.shape, input.strides))
    return View(shape, input.dtype, strides, narrow(input, dim, index, 1).offset)


def select_gradient(ops: Ops, grad: Value, input_spec: Spec, dim: int, index: int) -> Any:
    return narrow_gradient(ops, grad.unsqueeze(dim), input_spec, dim, index)


def span(length: int, start: int | None, end: int | None) -> tuple[int, int]:
    """As Python's slices count."""

    def clamped(bound: int) -> int:
        return max(bound + length, 0) if bound < 0 else min(bound, length)

    first = 0 if start is None else clamped(start)
    return first, length if end is None else max(clamped(end), first)


def sliced(input: Spec, dim: int, start: int | None, end: int | None, step: int) -> View:
    dim = _axis(input, dim)
    require(step > 0, "'step' must be positive")
    first, stop = span(input.shape[dim], start, end)
    run = narrow(input, dim, first, ceil_div(stop - first, step))
    if step == 1 or run.shape[dim] <= 1:
        return run
    strides = geometry.replaced(input.strides, dim, input.strides[dim] * step)
    return View(run.shape, input.dtype, strides, run.offset)


def slice_gradient(
    ops: Ops, grad: Value, input_spec: Spec, dim: int, start: int | None, step: int
) -> Any:
    """Every step-th position is one column of a matrix, and the pad that adds the others fuses."""
    dim %= grad.ndim
    size, rows = input_spec.shape[dim], grad.shape[dim]
    first, _ = span(size, start, None)
    if step != 1 and rows > 1:
        column = first % step
        matrix = pad_axis(ops, grad.unsqueeze(dim + 1), dim + 1, column, step - 1 - column)
        grad = matrix.reshape(*geometry.replaced(grad.shape, dim, rows * step))
        first -= column
        grad = grad.narrow(dim, 0, min(rows * step, size - first))
    return narrow_gradient(ops, grad, input_spec, dim, first)


def infer_scatter(
    input: Spec, src: Spec, dim: int, start: int | None, end: int | None, step: int
) -> Spec:
    checks.shape(sliced(input, dim, start, end, step).shape, src=src)
    return input.like()


def plan_scatter(
    p: Builder,
    input: Ref,
    src: Ref,
    dim: int,
    start: int | None,
    end: int | None,
    step: int,
    output: Ref,
) -> None:
    length = input.shape[dim]
    first, stop = span(length, start, end)
    copies = [(p.ops.slice(output, dim, start, end, step), src)]
    if output.coincides(input):
        pass
    elif step == 1:
        rest = (0, first), (stop, length - stop)
        copies += [(output.narrow(dim, *run), input.narrow(dim, *run)) for run in rest]
    elif p.fusing:
        raise Refused("a graph writes no element twice")
    else:
        p.copy(output, input)
    copy_many(p, copies)


def infer_select_scatter(input: Spec, src: Spec, dim: int, index: int) -> Spec:
    checks.shape(select(input, dim, index).shape, src=src)
    return input.like()


def plan_select_scatter(
    p: Builder, input: Ref, src: Ref, dim: int, index: int, output: Ref
) -> None:
    index %= input.shape[dim]
    plan_scatter(p, input, src.unsqueeze(dim), dim, index, index + 1, 1, output)


def scatter_gradient(
    ops: Ops,
    needs: frozenset[str],
    grad: Value,
    src_spec: Spec,
    arguments_spec: dict[str, Any],
    *,
    view: str,
) -> dict[str, Any]:
    """Of the op that puts `src` in the place of a `view`, and takes its parameters."""
    _, _, *where = arguments_spec.values()
    found = {"src": getattr(ops, view)(grad, *where)}
    if "input" in needs:
        zeros = filled(ops, grad, 0, shape=src_spec.shape)
        found["input"] = getattr(ops, f"{view}_scatter")(grad, zeros, *where)
    return found
