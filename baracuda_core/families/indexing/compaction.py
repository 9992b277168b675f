"""nonzero and masked_select: count, allocate, fill."""

from typing import Any

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.indexing.constants import constant, filled
from baracuda_core.ir.functions import Array, cast

_SOURCE = "indexing/compact.cu"
_THREADS = 256
_WARPS = _THREADS // 32
_TILE = 1024
_BLOCKS_PER_SM = 16


def _compact(p: Builder, flags: Ref, sink_type: str, sink: Packed, capacity: int) -> None:
    tiles = ceil_div(flags.size, _TILE)
    span = ceil_div(tiles, p.gpu.processors * _BLOCKS_PER_SM * _WARPS) or 1
    blocks = ceil_div(tiles, span * _WARPS) or 1
    bits = p.empty((tiles * _TILE // 8,), dtypes.uint8)
    shared = flags.size, span * _TILE, bits, p.empty((blocks * _WARPS,), dtypes.int64)
    mark = Kernel(_SOURCE, f"mark_nonzero<{flags.dtype.ctype}>")
    p.launch(mark, blocks, _THREADS, p.dense(flags), *shared)
    p.launch(
        Kernel(_SOURCE, f"list_marked<{sink_type}>"), blocks, _THREADS, sink, *shared, capacity
    )


def count_nonzero(ops: Ops, input: Value) -> Any:
    return ops.count_nonzero(input)


def infer_nonzero(input: Spec, size: int, as_tuple: bool = False) -> Spec | list[Spec]:
    checks.dynamic_size(size=size)
    if as_tuple:
        return [Spec((size,), dtypes.int64) for _ in range(input.ndim or 1)]
    return Spec((size, input.ndim), dtypes.int64)


def nonzero_on_host(input: Array, size: int, fill_value: int, as_tuple: bool = False) -> Any:
    found = np.argwhere(np.atleast_1d(input))[:size]
    rows = np.pad(found, ((0, size - len(found)), (0, 0)), constant_values=fill_value)
    return list(rows.T) if as_tuple else rows


def plan_nonzero(
    p: Builder, input: Ref, size: int, fill_value: int, output: Ref | list[Ref]
) -> None:
    shape = input.shape or (1,)
    columns = (
        output if isinstance(output, list) else [output.select(1, d) for d in range(input.ndim)]
    )
    index, step = layout.index_type(shape), 1 if isinstance(output, list) else input.ndim
    sink = struct(layout.shape_argument(index, shape[::-1]), *columns[::-1], step, fill_value)
    _compact(p, input, f"Coordinates<Shape<{index}, {len(shape)}>>", sink, size)


def masked_shape(input: Spec, mask: Spec) -> Shape:
    checks.kind("bool", mask=mask)
    return geometry.broadcast_shapes(input=input.shape, mask=mask.shape)


def count_selected(ops: Ops, input: Value, mask: Value) -> Any:
    return ops.count_nonzero(mask.broadcast_to(masked_shape(input, mask)))


def infer_select(input: Spec, mask: Spec, size: int) -> Spec:
    masked_shape(input, mask)
    checks.dynamic_size(size=size)
    return Spec((size,), input.dtype)


def select_on_host(input: Array, mask: Array, size: int, fill_value: Any, specs: list[Spec]) -> Any:
    input, mask = np.broadcast_arrays(input, mask)
    found = input[mask][:size]
    return np.concatenate(
        [found, np.full(size - len(found), cast(fill_value, specs[0].dtype.wide))]
    )


def plan_select(p: Builder, input: Ref, mask: Ref, fill_value: Ref | Number, output: Ref) -> None:
    shape = masked_shape(input, mask)
    sink = struct(
        p.dense(input.broadcast_to(shape)), constant(p, (), fill_value, input.dtype), output
    )
    _compact(p, mask.broadcast_to(shape), f"Elements<{input.dtype.itemsize}>", sink, output.size)


def select_gradient(
    ops: Ops, needs: set[str], grad: Value, input_spec: Spec, mask: Value
) -> dict[str, Value]:
    shape = masked_shape(input_spec, mask)
    flags = mask.broadcast_to(shape)
    (places,) = ops.nonzero(flags.reshape(flags.size), as_tuple=True, size=grad.size, fill_value=-1)
    zeros = filled(ops, grad, 0, shape=(flags.size,))
    found = {"input": ops.put_rows(zeros, places, grad, False).reshape(*shape)}
    if "fill_value" in needs:
        found["fill_value"] = ops.map(
            "g if real(i) < 0 else cast(0)", grad.dtype.wide, g=grad, i=places
        )
    return found
