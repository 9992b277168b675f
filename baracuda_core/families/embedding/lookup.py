"""embedding and its backward pass."""

from typing import Any

import numpy as np

from baracuda_core import dtypes, geometry
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.errors import ArgumentTypeError, require
from baracuda_core.families import layout
from baracuda_core.families.map import Exact, Table, elementwise
from baracuda_core.formula.functions import Array
from baracuda_core.spec import VECTOR_BYTES, Spec
from baracuda_core.value import Ops, Value

_SOURCE = "embedding/embedding.cu"
_THREADS = 256
_UNROLL = 2


def infer(
    input: Spec, weight: Spec, padding_idx: int | None, max_norm: float | None, sparse: bool
) -> Spec:
    if input.dtype not in (dtypes.int32, dtypes.int64):
        raise ArgumentTypeError(f"'input' is {input.dtype}; indices must be int32 or int64")
    require(weight.ndim == 2, "'weight' must be a matrix with a row for each index")
    require(not sparse, "'sparse' gradients are not offered; leave it False")
    require(max_norm is None, "'max_norm' is not offered; normalise the rows before the call")
    if padding_idx is not None:
        geometry.axis(padding_idx, weight.shape[0], "padding_idx")
    return Spec((*input.shape, weight.shape[1]), weight.dtype)


def plan(p: Builder, input: Ref, weight: Ref, output: Ref) -> None:
    fault, (rows, width) = p.bad_index("input"), weight.shape
    if p.on_host or weight.strides[1] != 1:
        elementwise(p, "w[i]", output, w=Table(weight, 0, fault), i=Exact(input.unsqueeze(-1)))
        return
    row_bytes, step = (n * weight.dtype.itemsize for n in (width, weight.strides[0]))
    unit = layout.aligned_width(VECTOR_BYTES, row_bytes, step, weight.align)
    units = [row_bytes // unit, input.size]
    index = layout.index_type(units)
    p.launch(
        Kernel(_SOURCE, f"gather_rows<{unit}, {_UNROLL}, {input.dtype.ctype}, {index}>"),
        geometry.ceil_div(units[0] * units[1], _THREADS * _UNROLL),
        _THREADS,
        layout.shape_argument(index, units),
        *(weight, rows, step, p.dense(input), output, p.raising(fault)),
    )


def gradient(
    ops: Ops,
    grad: Value,
    input: Value,
    weight_spec: Spec,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
) -> dict[str, Value]:
    rows = weight_spec.shape[0]
    skipped = -1 if padding_idx is None else padding_idx % rows
    return {"weight": ops.embedding_backward(grad, input, rows, skipped, scale_grad_by_freq)}


def infer_backward(grad: Spec, rows: int) -> Spec:
    return Spec((rows, grad.shape[-1]), grad.dtype)


def backward_on_host(
    grad: Array, indices: Array, rows: int, skipped: int, by_frequency: bool
) -> Any:
    sums, used = np.zeros((rows, grad.shape[-1]), grad.dtype), indices != skipped
    np.add.at(sums, indices[used], grad[used])
    if by_frequency:
        sums /= np.maximum(np.bincount(indices[used], minlength=rows), 1)[:, None]
    return sums


def plan_backward(
    p: Builder, grad: Ref, indices: Ref, skipped: int, by_frequency: bool, output: Ref
) -> None:
    (rows, width), wide = output.shape, output.dtype.wide
    sums = p.clear(output) if wide is output.dtype else p.zeros(output.shape, wide)
    counts = p.zeros((rows, 1), dtypes.int32) if by_frequency else None
    elements = [width, indices.size]
    index = layout.index_type(elements)
    p.launch(
        Kernel(_SOURCE, f"add_rows<{grad.dtype.ctype}, {indices.dtype.ctype}, {index}>"),
        geometry.ceil_div(grad.size, _THREADS),
        _THREADS,
        layout.shape_argument(index, elements),
        *(p.dense(grad), p.dense(indices), rows, skipped, sums, counts),
    )
    if counts or sums is not output:
        elementwise(p, "x if n is None else x / maximum(n, 1)", output, x=sums, n=counts)
