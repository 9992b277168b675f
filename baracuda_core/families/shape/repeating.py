"""tile and repeat_interleave."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.signature import is_symbolic
from baracuda_core.families import checks
from baracuda_core.families.indexing.gathering import gather
from baracuda_core.families.indexing.lookup import Lookup
from baracuda_core.ir.operands import Alarm, Position
from baracuda_core.schedules.formulas import elementwise


def _tiling(input: Spec, dims: Shape) -> list[tuple[int, int]]:
    """The copies and the size along each axis of the result."""
    extra = len(dims) - input.ndim
    return list(zip((1,) * -extra + dims, (1,) * extra + input.shape))


def _tiled_shapes(input: Spec, dims: Shape) -> tuple[Shape, Shape]:
    """The result's and the input's, with an axis for the copies before each of their own."""
    pairs = _tiling(input, dims)
    return sum(pairs, ()), sum(((1, size) for _, size in pairs), ())


def infer_tile(input: Spec, dims: Shape) -> Spec:
    require(all(copies >= 0 for copies in dims), "'dims' cannot hold a negative count")
    return Spec([copies * size for copies, size in _tiling(input, dims)], input.dtype)


def plan_tile(p: Builder, input: Ref, dims: Shape, output: Ref) -> None:
    whole, one = _tiled_shapes(input, dims)
    p.copy(output.view(whole), input.reshape(*one))


def tile_gradient(grad: Value, input_spec: Spec, dims: Shape) -> Value:
    whole, one = _tiled_shapes(input_spec, dims)
    return grad.reshape(*whole).sum_to(one).reshape(*input_spec.shape)


def _repeated_axis(input: Spec, dim: int | None) -> tuple[Shape, int]:
    if dim is None or not input.ndim:
        return (input.size,), geometry.axis(dim or 0, 1)
    return input.shape, geometry.axis(dim, input.ndim)


def _check_counts(repeats: Spec, length: int) -> None:
    checks.indices(repeats=repeats)
    checks.shape((), (1,), (length,), repeats=repeats)


def count(ops: Ops, input: Value, repeats: Value | int | None, dim: int | None) -> Any:
    shape, axis = _repeated_axis(input, dim)
    repeats = input if repeats is None else repeats
    if not isinstance(repeats, Value):
        return repeats * shape[axis]
    _check_counts(repeats, shape[axis])
    return ops.sum(repeats.broadcast_to((shape[axis],)))


def infer_interleave(
    input: Spec, repeats: Spec | int | None, dim: int | None, output_size: int | None
) -> Spec:
    if repeats is None:
        checks.rank(1, input=input)
        repeats = input
    shape, axis = _repeated_axis(input, dim)
    if isinstance(repeats, Spec):
        _check_counts(repeats, shape[axis])
        if output_size is None:
            raise ArgumentValueError("'output_size' is needed to plan for a tensor of counts")
        if not is_symbolic(output_size):  # a tracer knows nothing of a size from the data
            require(output_size >= 0, "'repeats' and their sum 'output_size' cannot be negative")
            require(
                shape[axis] != 0 or output_size == 0, "'output_size' must be 0 for an empty axis"
            )
        total = output_size
    else:
        require(repeats >= 0, "'repeats' cannot be negative")
        total = repeats * shape[axis]
        if output_size is not None and output_size != total:
            raise ArgumentValueError(f"'output_size' is {output_size}; it must be {total}")
    return Spec(geometry.replaced(shape, axis, total), input.dtype)


def plan_interleave(
    p: Builder, input: Ref, repeats: Ref | int | None, dim: int | None, output: Ref
) -> None:
    shape, axis = _repeated_axis(input, dim)
    if repeats is None:
        p.copy(output, _slices(p, input, output.size))
    elif isinstance(repeats, Ref):
        slices = _slices(p, repeats.broadcast_to((shape[axis],)), output.shape[axis])
        lookup = Lookup.of_slices(slices, axis, len(shape), None, reported=True)
        gather(p, output, input.reshape(*shape), lookup)
    else:
        at = input.ndim if dim is None else min(axis + 1, input.ndim)
        whole = (*input.shape[:at], repeats, *input.shape[at:])
        p.copy(output.view(whole), input.unsqueeze(at))


def _slices(p: Builder, repeats: Ref, total: int) -> Ref:
    """The slice that each position of the result holds. Bad counts put all out of range."""
    # A count that is negative or too large shows in the sum, and cannot make it wrap.
    counts = p.ops.map(
        "n if 0 <= n <= total else total + 1", dtypes.int64, n=repeats.to(dtypes.int64), total=total
    )
    ends, positions = p.ops.cumsum(counts, 0), p.empty((total,), dtypes.int64)
    fault = p.fault(
        "'repeats' holds a negative count, or its sum is not 'output_size'", ArgumentValueError
    )
    elementwise(
        p,
        "i if end == total else alarm[0] + end",
        positions,
        alarm=Alarm(fault),
        end=ends.narrow(0, ends.size - 1, 1),
        i=Position(positions.shape),
        total=total,
    )
    slices: Ref = p.ops.searchsorted(ends, positions, right=True)
    return slices


def interleave_gradient(
    ops: Ops, grad: Value, input_spec: Spec, repeats: Any, dim: int | None
) -> Any:
    shape, axis = _repeated_axis(input_spec, dim)
    if isinstance(repeats, Value):
        every = ops.arange(shape[axis], device=grad.device)
        slices = ops.repeat_interleave(every, repeats, output_size=grad.shape[axis])
        zeros = ops.zeros(shape, dtype=grad.dtype, device=grad.device)
        sums = ops.index_add(zeros, axis, slices, grad)
    else:
        sums = ops.sum(
            grad.reshape(*geometry.replaced(shape, axis, shape[axis], repeats)), axis + 1
        )
    return sums.reshape(*input_spec.shape)
