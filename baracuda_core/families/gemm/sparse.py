"""Products with a 2:4 sparse weight.

A weight [N, K] is held as `values` [N, K/2], the two that each group of four keeps, and `positions`
[N, K/8] of uint8. A group has a nibble, the even group the low one: first | second << 2, where
first < second are the kept places.
"""

from typing import Any

import numpy as np

from baracuda_core.backends.arguments import struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import Epilogue
from baracuda_core.families.gemm.products import rows
from baracuda_core.families.indexing.constants import filled
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.alignment import in_whole_packs
from baracuda_core.schedules.product import loaders
from baracuda_core.schedules.product.launch import launch, mma, require_small
from baracuda_core.schedules.product.tiling import Part, Tiling, batch

_SOURCE = "gemm/sparse.cu"
_MULTIPLE = 16  # of K: a 16-bit word of positions covers as many columns
_COMPRESS_THREADS = 256
_DISORDERED = "'positions' are out of order; make them with sparse24_compress"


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
        geometry.ceil_div(positions.size, _COMPRESS_THREADS),
        _COMPRESS_THREADS,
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


def _tiling(p: Builder, features: int, tokens: int) -> Tiling:
    if not loaders.has_tma(p):  # only these have room for two stages of the wider tile
        return Tiling(64, 128 if tokens > 64 and p.gpu.capability in (80, 100) else 64)
    for height in 128, 64:
        tiling = Tiling(height, 128, staging_bytes=16 << 10)
        if tokens > 64 and tiling.fills(p.gpu, features, tokens):
            return tiling
    width = min(max(geometry.next_power_of_two(tokens), 16), 64)
    return Tiling(64, width, 1, blocks=2, staging_bytes=8 << 10)


def plan(
    p: Builder, input: Ref, values: Ref, positions: Ref, bias: Ref | None, output: Ref
) -> None:
    x, y, (features, kept) = rows(input), rows(output), values.shape
    require_small(2 * kept)
    tiling = _tiling(p, features, x.shape[0])
    left = loaders.loader(p, values, tiling.height, False)
    right = loaders.loader(p, x, tiling.columns, False)
    positions = in_whole_packs(p, positions)
    operands = struct(struct(left.argument, positions, positions.strides[0]), right.argument)
    mainloop = Part(
        f"tile::SparseMainloop<{mma(p, x.dtype, tiling.rows, tiling.columns)}, "
        f"tile::SparseLoader<{left.ctype}>, tile::DoubleLoader<{right.ctype}>>",
        struct(operands, p.raising(p.fault(_DISORDERED, ArgumentValueError))),
    )
    scheduler = batch(tiling, 1, features, x.shape[0], kept)
    epilogue = Epilogue(bias=bias).loop(y, dtypes.float32)
    launch(p, Kernel(_SOURCE, "sparse_product"), tiling, mainloop, scheduler, epilogue, True)
