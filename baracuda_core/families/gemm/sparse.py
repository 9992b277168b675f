"""Products with a 2:4 sparse weight.

A weight [N, K] is held as `values` [N, K/2], the two that each group of four keeps, and `positions`
[N, K/8] of uint8. A group has a nibble, the even group the low one: first | second << 2, where
first < second are the kept places.
"""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import Argument
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.gemm import tiles
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.indexing.constants import filled
from baracuda_core.ir.functions import Array

_SOURCE = "gemm/sparse.cu"
_MULTIPLE = 16  # of K: a 16-bit word of positions covers as many columns
_STAGES, _ROW_BYTES = 4, 64 + 128  # as in sparse.cu
_RING_EXTRA_BYTES = 1024 + 384  # to align the stages, and what ring.cuh keeps beside them
_FIRST_TWO = 0x44  # a byte of positions
_DISORDERED = "'positions' are out of order; make them with sparse24_compress"
_LEAST_FILL = 0.5  # large tiles a processor, for those to be used: they read least from L2


def infer_compressed(weight: Spec) -> tuple[Spec, Spec]:
    checks.axes("N, K", weight=weight)
    checks.last_axis_multiple(_MULTIPLE, weight=weight)
    n, k = weight.shape
    return Spec((n, k // 2), weight.dtype), Spec((n, k // 8), dtypes.uint8)


def compress_on_host(weight: Array) -> tuple[Array, Array]:
    groups = weight.reshape(-1, 4)
    magnitudes = (groups.view(np.uint16) & 0x7FFF).astype(np.int32)
    places = np.sort(np.argsort(-magnitudes, axis=1, kind="stable")[:, :2], axis=1)
    return np.take_along_axis(groups, places, 1), places.reshape(-1, 4) @ [1, 4, 16, 64]


def plan_compress(p: Builder, weight: Ref, values: Ref, positions: Ref) -> None:
    p.launch(
        Kernel(_SOURCE, "sparse_compress"),
        geometry.ceil_div(positions.size, tiles.THREADS),
        tiles.THREADS,
        *(p.dense(weight), positions.size, values, positions),
    )


def infer(input: Spec, values: Spec, positions: Spec, bias: Spec | None) -> Spec:
    checks.dtype(input.dtype, values=values, bias=bias)
    checks.dtype(dtypes.uint8, positions=positions)
    checks.last_axis_multiple(_MULTIPLE, input=input)
    checks.shape(("N", input.shape[-1] // 2), values=values)
    n = values.shape[0]
    checks.shape((n, input.shape[-1] // 8), positions=positions)
    checks.shape((n,), bias=bias)
    return Spec((*input.shape[:-1], n), input.dtype)


def on_host(input: Array, values: Array, positions: Array, bias: Array | None) -> Array:
    """BLAS on the dense weight is many times faster than any sparse product in NumPy."""
    n, k = len(values), input.shape[-1]
    places = (positions[..., None] >> np.arange(0, 8, 2) & 3).reshape(n, k // 4, 2)
    ordered = (places[..., 0] < places[..., 1]).all()
    require(ordered, _DISORDERED)
    weight = np.zeros((n, k // 4, 4), values.dtype)
    np.put_along_axis(weight, places, values.reshape(places.shape), 2)
    product: Array = input @ weight.reshape(n, k).T
    return product if bias is None else product + bias


def _places(ops: Ops, positions: Value) -> Any:
    """(N, K / 4, 2): where each kept value lies among its four."""
    shifts = ops.arange(0, 8, 2, dtype=dtypes.int32, device=positions.device)
    places = ops.map("byte >> shift & 3", dtypes.int32, byte=positions.unsqueeze(2), shift=shifts)
    return places.reshape(positions.shape[0], 2 * positions.shape[1], 2)


def expanded(ops: Ops, grad: Value, positions: Value) -> Any:
    """Kept values as a dense matrix, which is sparse24_compress's gradient."""
    places = _places(ops, positions)
    n, fours, _ = places.shape
    zeros = filled(ops, grad, 0, shape=(n, fours, 4))
    return ops.scatter_add(zeros, 2, places, grad.reshape(n, fours, 2)).reshape(n, 4 * fours)


def gradient(
    ops: Ops, needs: set[str], grad: Value, input: Value, values: Value, positions: Value
) -> dict[str, Value]:
    found = {"bias": grad}
    if "input" in needs:
        found["input"] = (rows(grad) @ expanded(ops, values, positions)).reshape(*input.shape)
    if "values" in needs:
        places = _places(ops, positions)
        dense = (rows(grad).mT @ rows(input)).reshape(*places.shape[:2], 4)
        found["values"] = ops.gather(dense, 2, places).reshape(*values.shape)
    return found


def _arguments(p: Builder, arguments: dict[str, Any], positions: Argument) -> tuple[Argument, ...]:
    values, x, bias = arguments["values"], rows(arguments["input"]), arguments["bias"]
    return (
        tiles.rows_argument(p, values),
        positions,
        tiles.rows_argument(p, x),
        bias and p.dense(bias),
        p.raising(p.fault(_DISORDERED, ArgumentValueError)),
    )


def plan(p: Builder, arguments: dict[str, Any], output: Ref) -> None:
    m, n = rows(output).shape
    p.launch(
        Kernel(_SOURCE, f"sparse_product<{output.dtype.ctype}>"),
        tiles.count(n, m),
        tiles.THREADS,
        *_arguments(p, arguments, p.dense(arguments["positions"])),
        output,
        shared_bytes=_STAGES * tiles.SIDE * _ROW_BYTES,
    )


def plan_by_groups(p: Builder, arguments: dict[str, Any], output: Ref) -> None:
    m, n = rows(output).shape
    if not 0 < arguments["input"].shape[-1] < 2**30 or max(m, n) >= 2**30:
        raise Refused("it needs a column, and sizes under 2^30")

    def count(groups: int, width: int) -> int:
        return geometry.ceil_div(n, 64 * groups) * geometry.ceil_div(m, width)

    groups, width = (
        (4, 128) if m > 64 and count(4, 128) > _LEAST_FILL * p.gpu.processors else (2, 64)
    )
    stage_bytes = 128 * (64 * groups + 2 * width)
    stages = min((p.gpu.shared_bytes - _RING_EXTRA_BYTES) // stage_bytes, 6)
    name = f"sparse_product_by_groups<{output.dtype.ctype}, {groups}, {width}, {stages}>"
    blocks, positions = min(count(groups, width), p.gpu.processors), arguments["positions"]
    if short := -positions.shape[1] % VECTOR_BYTES:  # zeros would be out of order
        positions = p.ops.pad(positions, (0, short), value=_FIRST_TWO)
    p.launch(
        Kernel(_SOURCE, name),
        blocks,
        128 * groups + 32,
        *_arguments(p, arguments, tiles.rows_argument(p, positions)),
        *(output, tiles.room_for_maps(p, blocks)),
        shared_bytes=stages * stage_bytes + _RING_EXTRA_BYTES,
    )
