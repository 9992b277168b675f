"""index_put and gather_nd, whose indices address the input's leading axes together."""

from collections.abc import Collection, Sequence
from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    OutOfRangeError,
    require,
)
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import filled
from baracuda_core.ir.operands import Alarm, Exact, Input
from baracuda_core.schedules.formulas import elementwise


def _is_mask(index: Spec) -> bool:
    return index.dtype is dtypes.bool_


def _covered(indices: Sequence[Spec]) -> int:
    return sum(index.ndim if _is_mask(index) else 1 for index in indices)


def _as_rows(input: Any, axes: int) -> Any:
    return input.reshape(prod(input.shape[:axes]), *input.shape[axes:])


def infer_rows(indices: Sequence[Spec], shape: Shape, size: int) -> Spec:
    require(indices, "'indices' is empty; pass a tensor for each axis to address")
    require(sum(map(_is_mask, indices)) <= 1, "'indices' may hold one mask; use nonzero on others")
    checks.dynamic_size(size=size)
    if _covered(indices) > len(shape):
        raise OutOfRangeError(f"the indices address {_covered(indices)} axes of {len(shape)}")
    shapes = {}
    for k, index in enumerate(indices):
        under = shape[_covered(indices[:k]) :][: index.ndim]
        if not _is_mask(index):
            checks.subscripts(indices=index)
        elif index.shape != under:
            raise OutOfRangeError(f"'indices' has a mask of shape {index.shape} on axes of {under}")
        shapes[f"indices[{k}]"] = (size,) if _is_mask(index) else index.shape
    rows = Spec(geometry.broadcast_shapes(**shapes), dtypes.int64)
    if rows.size != 0 and prod(shape[: _covered(indices)]) == 0:
        raise OutOfRangeError("'input' is empty along an indexed axis, so no index is in range")
    return rows


def plan_rows(p: Builder, indices: list[Ref], shape: Shape, size: int, output: Ref) -> None:
    """Row-major positions among the addressed axes, -1 for a mask's padding, -2 for a bad index."""
    lines, operands, sizes = ["row = cast(0)"], {}, list(shape)
    for k, index in enumerate(indices):
        if _is_mask(index):
            del sizes[: index.ndim]
            operands[f"n{k}"] = Exact(index.size)
            (index,) = p.ops.nonzero(
                index.reshape(index.size), as_tuple=True, size=size, fill_value=-1
            )
            lines.append(f"j = i{k}")
        else:
            operands[f"n{k}"] = Exact(sizes.pop(0))
            wrapped = f"i{k} + n{k} if i{k} < 0 else cast(i{k})"
            least = f"-n{k}" if index.dtype.kind == "int" else "0"
            lines.append(f"j = ({wrapped}) if {least} <= i{k} < n{k} else alarm[i{k}] - 2")
        operands[f"i{k}"] = Input(index, dtypes.int64)
        lines.append(f"row = minimum(row, cast(j)) if row < 0 or j < 0 else row * n{k} + j")
    fault = p.fault("the index {} is out of range")
    output = output if output.ndim else output.view((1,))
    formula = "; ".join([*lines, "row"])
    elementwise(p, formula, output, dtypes.int64, alarm=Alarm(fault), **operands)


def count_masked(ops: Ops, indices: list[Value]) -> Any:
    return next((ops.count_nonzero(index) for index in indices if _is_mask(index)), 0)


def infer_put(input: Spec, indices: list[Spec], values: Spec, size: int) -> Spec:
    checks.dtype(input.dtype, values=values)
    if any(index.dtype is dtypes.uint8 for index in indices):
        raise ArgumentTypeError(
            "'indices' holds uint8, a mask to PyTorch and indices to NumPy; use bool or int32"
        )
    shape = (*infer_rows(indices, input.shape, size).shape, *input.shape[_covered(indices) :])
    checks.broadcasts(shape, values=values)
    return Spec(input.shape, input.dtype)


def plan_put(
    p: Builder,
    input: Ref,
    indices: list[Ref],
    values: Ref,
    accumulate: bool,
    size: int,
    output: Ref,
) -> None:
    rows, axes = p.ops.row_numbers(indices, input.shape, size), _covered(indices)
    source = values.broadcast_to((*rows.shape, *input.shape[axes:]))
    p.ops.put_rows(
        _as_rows(input, axes), rows, source, accumulate, True, out=_as_rows(output, axes)
    )


def put_gradient(
    ops: Ops,
    needs: Collection[str],
    grad: Value,
    indices: list[Value],
    accumulate: bool,
    size: int,
) -> dict[str, Value]:
    rows, table = ops.row_numbers(indices, grad.shape, size), _as_rows(grad, _covered(indices))
    shape, found = (*rows.shape, *table.shape[1:]), {"input": grad}
    if "input" in needs and not accumulate:
        zeros = filled(ops, grad, 0, shape=shape)
        found["input"] = ops.put_rows(table, rows, zeros, False).reshape(*grad.shape)
    if "values" in needs:
        found["values"] = ops.take_rows(table, rows, reported=True)
    return found


def _rows_of(ops: Ops, index: Value, shape: Shape) -> Any:
    columns = [index.narrow(-1, d, 1).squeeze(-1) for d in range(index.shape[-1])]
    return ops.row_numbers(columns, shape, 0)


def infer_gather(input: Spec, index: Spec) -> Spec:
    checks.subscripts(index=index)
    if not index.ndim or not 1 <= index.shape[-1] <= input.ndim:
        raise ArgumentValueError(f"the last axis of 'index' needs 1 to {input.ndim} coordinates")
    return Spec((*index.shape[:-1], *input.shape[int(index.shape[-1]) :]), input.dtype)


def plan_gather(p: Builder, input: Ref, index: Ref, output: Ref) -> None:
    rows = _rows_of(p.ops, index, input.shape)
    p.ops.take_rows(_as_rows(input, index.shape[-1]), rows, reported=True, out=output)


def gather_gradient(ops: Ops, grad: Value, input_spec: Spec, index: Value) -> Any:
    zeros = _as_rows(filled(ops, input_spec, 0), int(index.shape[-1]))
    rows = _rows_of(ops, index, input_spec.shape)
    return ops.put_rows(zeros, rows, grad, True, reported=True).reshape(*input_spec.shape)
