"""Plans one elementwise formula, on either backend."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame, Kernel
from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.ir import operands as kinds
from baracuda_core.ir import to_cuda, to_numpy
from baracuda_core.ir.functions import cast
from baracuda_core.ir.operands import Input, Operand, Output
from baracuda_core.ir.parse import Formula

_SOURCE = "map/map.cu"
_THREADS = 256
_BYTES_IN_FLIGHT = 32  # a thread; with 2048 threads on an SM, enough to saturate HBM
_MIN_TILED_SIZE = 16
_MIN_RAGGED_PACKS = 64  # in a row; shorter ones would spend most warps on their ends
_MAX_TILES = 2  # fit in static shared memory


def elementwise(
    p: Builder,
    formula: str,
    outputs: Ref | Sequence[Ref | None],
    /,
    compute: Any = None,
    statics: Any = (),
    **values: Any,
) -> None:
    """outputs = formula(values), all broadcast to the outputs' shape. A None output is dropped.

    Refs and numbers are seen as `compute`; None, strings and bools are compiled in.
    """
    listed = [outputs] if isinstance(outputs, Ref) else outputs
    written = [Output(ref, k) for k, ref in enumerate(listed) if ref is not None]
    if not written or not written[0].ref.size:
        return
    compute = compute or kinds.compute_dtype(values, [o.ref for o in written])
    (settled,), operands = kinds.settle([formula], compute, values, statics)
    if p.on_host:
        _plan_host(p, settled, compute, written, operands)
        return
    shape, every = written[0].shape, [*written, *operands.values()]
    strides = [geometry.broadcast_strides(o.shape, o.strides, shape) for o in every]
    order = layout.fastest_first(strides[0], range(len(shape)))
    sizes, steps = layout.merge_axes(shape, strides, order)
    prelude = kinds.includes(operands) + _functor(settled, len(written), tuple(operands), compute)
    if tiled := _transposed_inputs(every, sizes, steps):
        _plan_tiled(p, prelude, every, sizes, steps, *tiled)
    else:
        _plan_packs(p, prelude, every, sizes, steps)


@lru_cache(maxsize=4096)
def _functor(formula: Formula, outputs: int, names: tuple[str, ...], compute: DType) -> str:
    apply = to_cuda.function("apply", formula, kinds.parameters(outputs, names), compute)
    return f"{to_cuda.includes(formula)}struct Formula {{\n{apply}}};"


def _plan_host(
    p: Builder,
    formula: Formula,
    compute: DType,
    outputs: list[Output],
    operands: dict[str, Operand],
) -> None:
    def run(frame: Frame) -> None:
        arrays = {name: operand.array(frame) for name, operand in operands.items()}
        results = to_numpy.evaluate(formula, arrays, compute)
        if len(outputs) > 1:  # a result may be an input that an earlier output overwrites
            results = [np.array(result) for result in results]
        for output in outputs:
            np.copyto(frame.value(output.ref), cast(results[output.result], output.ref.dtype))

    p.callback(run)


def _plan_packs(
    p: Builder, prelude: str, operands: list[Operand], sizes: list[int], steps: list[list[int]]
) -> None:
    moved = [operand for operand, strides in zip(operands, steps) if strides[0]]
    vec = layout.aligned_width(kinds.pack_width(moved), sizes[0] if len(sizes) > 1 else 0)
    for operand, strides in zip(operands, steps):
        if operand.itemsize and strides[0] == 1:
            vec = layout.aligned_width(vec, operand.align, *strides[1:])
        elif operand.itemsize and strides[0]:
            vec = 1  # neighbouring threads should then read neighbouring elements
    widest = kinds.pack_width(moved)
    narrow = 2 * vec < widest  # packs of half the width lose little
    ragged = _ragged_accesses(operands, sizes, steps, widest) if narrow else None
    vec, accesses = (widest, ragged) if ragged else (vec, [kinds.access(s[0]) for s in steps])
    inputs = [(o.itemsize, s) for o, s in zip(operands, steps) if type(o) is Input]
    # Where every input is broadcast, threads still wait for those that are more than a number.
    streamed = sum(n for n, s in inputs if all(s)) or sum(n for n, s in inputs if any(s))
    unroll = min(geometry.ceil_div(_BYTES_IN_FLIGHT, vec * streamed), 8) if streamed else 1

    index = layout.index_type(sizes, steps)
    rank, packs = len(sizes), [sizes[0] // vec, *sizes[1:]]
    types = ", ".join(o.ctype(a, f"Array<{index}, {rank}>") for o, a in zip(operands, accesses))
    name, ends = "map", [i32(sizes[0] % vec)]
    if ragged:
        phases = [stride % vec for stride in steps[0]]
        name, ends = "map_ragged", [layout.index_array(index, v) for v in ([sizes[0]], phases)]
    name += f"<Formula, {vec}, {unroll}, Shape<{index}, {rank}>, {types}>"
    p.launch(
        Kernel(_SOURCE, name, prelude),
        geometry.ceil_div(prod(packs), _THREADS * unroll) or 1,
        _THREADS,
        layout.shape_argument(index, packs),
        *ends,
        *kinds.arguments(p, operands, steps, index),
    )


def _ragged_accesses(
    operands: list[Operand], sizes: list[int], steps: list[list[int]], vec: int
) -> list[str] | None:
    """How each operand is read if rows are cut where the first output's aligned packs lie.

    None unless all that stream lie alike. A vector that the rows share is read singly, from cache.
    """
    if len(sizes) < 2 or sizes[0] < _MIN_RAGGED_PACKS * vec or steps[0][0] != 1:
        return None
    accesses = []
    for operand, strides in zip(operands, steps):
        alike = operand.align % vec == 0 and not any(
            (a - b) % vec for a, b in zip(strides, steps[0])
        )
        if not (operand.itemsize and strides[0]) or (alike and strides[0] == 1):
            accesses.append(kinds.access(strides[0]))
        elif type(operand) is Input and not any(strides[1:]):
            accesses.append("kStrided")
        else:
            return None
    return accesses


def _transposed_inputs(
    operands: list[Operand], sizes: list[int], steps: list[list[int]]
) -> tuple[int, list[int]] | None:
    """An axis along which some inputs are dense while the outputs are not, and those inputs."""
    if sizes[0] < _MIN_TILED_SIZE:
        return None
    for axis in range(1, len(sizes)):
        found = [
            k
            for k, (operand, strides) in enumerate(zip(operands, steps))
            if type(operand) is Input and strides[axis] == 1 and abs(strides[0]) > 1
        ]
        if found and sizes[axis] >= _MIN_TILED_SIZE:
            return axis, found[:_MAX_TILES]
    return None


def _plan_tiled(
    p: Builder,
    prelude: str,
    operands: list[Operand],
    sizes: list[int],
    steps: list[list[int]],
    axis: int,
    tiled: list[int],
) -> None:
    for values in (sizes, *steps):
        values.insert(1, values.pop(axis))
    tile = 64 if all(operand.itemsize <= 4 for operand in operands) else 32
    vec = layout.aligned_width(min(kinds.pack_width(operands), tile * tile // _THREADS), *sizes[:2])
    for k, (operand, strides) in enumerate(zip(operands, steps)):
        along = int(k in tiled)
        if operand.itemsize and strides[along] == 1:
            vec = layout.aligned_width(vec, operand.align, strides[1 - along], *strides[2:])

    index, rank = layout.index_type(sizes, steps), len(sizes)
    array = f"Array<{index}, {rank}>"
    types = ", ".join(
        f"TiledInput<{k}, {o.ref.dtype.ctype}, {o.seen_as.ctype}, {array}>"
        if k in tiled and isinstance(o, Input)
        else o.ctype(kinds.access(strides[0]), array)
        for k, (o, strides) in enumerate(zip(operands, steps))
    )
    tiles = [*(geometry.ceil_div(size, tile) for size in sizes[:2]), *sizes[2:]]
    name = f"map_tiled<Formula, {vec}, {tile}, Shape<{index}, {rank}>, {types}>"
    p.launch(
        Kernel(_SOURCE, name, prelude),
        prod(tiles),
        _THREADS,
        layout.shape_argument(index, tiles),
        layout.index_array(index, sizes[:2]),
        *kinds.arguments(p, operands, steps, index),
    )
