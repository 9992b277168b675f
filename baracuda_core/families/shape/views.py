"""Ops that only describe their input anew, and are copies where a framework has no views."""

from collections.abc import Sequence
from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec, View
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks


def plan(p: Builder, op: Op, arguments: dict[str, Any], output: Ref | list[Ref]) -> None:
    """Reached only where the result is not a view."""
    assert op.infer
    bases = list(leaves(arguments[op.names[0]]))
    for view, target in zip(leaves(op.infer(arguments)), leaves(output)):
        if isinstance(view, View):
            base = bases[view.base]
            p.copy(target, base.view(view.shape, view.strides, view.offset, view.dtype))
        else:
            p.copy(target.view(bases[0].shape), bases[0])


def permute(input: Spec, dims: Shape) -> View:
    if len(dims) != input.ndim:
        raise ArgumentValueError(f"'dims' is {dims}; it must name all {input.ndim} axes")
    order = geometry.axes(dims, input.ndim, "dims")
    return View([input.shape[d] for d in order], input.dtype, [input.strides[d] for d in order])


def permute_gradient(grad: Value, dims: Shape) -> Value:
    order = geometry.axes(dims, grad.ndim)
    return grad.permute(*map(order.index, range(grad.ndim)))


def transpose(input: Spec, dim0: int, dim1: int) -> View:
    a, b = geometry.axis(dim0, input.ndim, "dim0"), geometry.axis(dim1, input.ndim, "dim1")
    return permute(input, tuple({a: b, b: a}.get(d, d) for d in range(input.ndim)))


def transpose_gradient(ops: Ops, grad: Value, dim0: int, dim1: int) -> Any:
    return ops.transpose(grad, dim0, dim1)


def movedim(input: Spec, source: Shape, destination: Shape) -> View:
    require(len(source) == len(destination), "'source' and 'destination' must name as many axes")
    sources = geometry.axes(source, input.ndim, "source")
    moved = dict(zip(geometry.axes(destination, input.ndim, "destination"), sources))
    others = (d for d in range(input.ndim) if d not in sources)
    return permute(
        input, tuple(moved[d] if d in moved else next(others) for d in range(input.ndim))
    )


def movedim_gradient(ops: Ops, grad: Value, source: Shape, destination: Shape) -> Any:
    return ops.movedim(grad, destination, source)


def _resolved(shape: Shape, total: int, name: str) -> Shape:
    """With the size that -1 stands for."""
    unknown = [d for d, size in enumerate(shape) if type(size) is int and size < 0]
    known = prod(size for d, size in enumerate(shape) if d not in unknown)
    resolved = shape
    if len(unknown) == 1 and shape[unknown[0]] == -1 and known != 0:
        resolved, unknown = geometry.replaced(shape, unknown[0], total // known), []
    if unknown or prod(resolved) != total:
        raise ArgumentValueError(f"'{name}' is {shape}, which does not hold {total} elements")
    return resolved


def reshape(input: Spec, shape: Shape) -> Spec:
    resolved = _resolved(shape, input.size, "shape")
    strides = geometry.reshaped_strides(input.shape, input.strides, resolved)
    return Spec(resolved, input.dtype) if strides is None else View(resolved, input.dtype, strides)


def flatten(input: Spec, start_dim: int, end_dim: int) -> Spec:
    first = geometry.axis(start_dim, input.ndim, "start_dim")
    stop = geometry.axis(end_dim, input.ndim, "end_dim") + 1
    require(first < stop, "'start_dim' cannot come after 'end_dim'")
    shape = input.shape
    return reshape(input, (*shape[:first], prod(shape[first:stop]), *shape[stop:]))


def ravel(input: Spec) -> Spec:
    shape = (input.size,)
    return View(shape, input.dtype, (1,)) if input.is_contiguous else Spec(shape, input.dtype)


def unflatten(input: Spec, dim: int, sizes: Shape) -> Spec:
    checks.min_rank(1, input=input)
    require(len(sizes) > 0, "'sizes' cannot be empty")
    dim = geometry.axis(dim, input.ndim)
    parts = _resolved(sizes, input.shape[dim], "sizes")
    return reshape(input, geometry.replaced(input.shape, dim, *parts))


def reshape_gradient(grad: Value, input_spec: Spec) -> Value:
    return grad.reshape(*input_spec.shape)


def broadcast_to(input: Spec, size: Shape) -> View:
    extra = len(size) - input.ndim
    shape = tuple(
        input.shape[d - extra] if n == -1 and d >= extra >= 0 else n for d, n in enumerate(size)
    )
    pairs = zip(input.shape, shape[max(extra, 0) :])
    if extra < 0 or any(n < 0 for n in shape) or any(a != 1 and a != b for a, b in pairs):
        raise ArgumentValueError(f"'size' is {size}, to which {input.shape} does not broadcast")
    return View(shape, input.dtype, geometry.broadcast_strides(input.shape, input.strides, shape))


def _without(input: Spec, dims: Sequence[int]) -> tuple[list[int], list[int]]:
    kept = [d for d in range(input.ndim) if d not in dims]
    return [input.shape[d] for d in kept], [input.strides[d] for d in kept]


def squeeze(input: Spec, dim: Shape | None) -> View:
    named = range(input.ndim) if dim is None else geometry.axes(dim, input.ndim)
    shape, strides = _without(input, [d for d in named if input.ndim and input.shape[d] == 1])
    return View(shape, input.dtype, strides)


def unsqueeze(input: Spec, dim: int) -> View:
    d = geometry.axis(dim, input.ndim + 1)
    stride = input.strides[d] * input.shape[d] if d < input.ndim else 1
    shape = (*input.shape[:d], 1, *input.shape[d:])
    return View(shape, input.dtype, (*input.strides[:d], stride, *input.strides[d:]))


def diagonal(input: Spec, offset: int, dim1: int, dim2: int) -> View:
    a, b = geometry.axis(dim1, input.ndim, "dim1"), geometry.axis(dim2, input.ndim, "dim2")
    require(a != b, "'dim1' and 'dim2' must name two different axes")
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(input.shape[a] - row, input.shape[b] - column), 0)
    down, across = input.strides[a], input.strides[b]
    first = (row * down + column * across) * input.dtype.itemsize if length > 0 else 0
    shape, strides = _without(input, (a, b))
    return View((*shape, length), input.dtype, (*strides, down + across), first)


def linalg_diagonal(A: Spec, offset: int, dim1: int, dim2: int) -> View:
    return diagonal(A, offset, dim1, dim2)
