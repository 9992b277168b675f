"""The map schedule (kernels_cu/map/map.cu): a loop with no reduction."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import geometry
from baracuda_core.ir import nodes, to_cuda
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.nodes import Nodes
from baracuda_core.ir.operands import Input, Operand, Output
from baracuda_core.schedules.packs import aligned_packs, ragged_accesses, uniform_numbers

_SOURCE = "map/map.cu"
_THREADS = 256
_BYTES_IN_FLIGHT = 32  # a thread; with 2048 threads on an SM, enough to saturate HBM
_MIN_TILED_SIZE = 16
_MIN_RAGGED_PACKS = 64  # in a row; shorter ones would spend most warps on their ends
_MAX_TILES = 2  # fit in static shared memory


def is_pointwise(loop: Loop) -> bool:
    whole = all(ref.shape == loop.shape for ref in loop.targets)
    return whole and not (loop.row and any(nodes.passes(loop.results).values()))


def schedule(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    return partial(_plan, p, loop) if is_pointwise(loop) else None


def _plan(p: Builder, loop: Loop) -> Sequence[Loop]:
    every = [*(Output(ref, k) for k, ref in enumerate(loop.targets)), *loop.operands]
    strides = [loop.strides(operand) for operand in every]
    order = layout.fastest_first(strides[0], range(len(loop.shape)))
    sizes, steps = layout.merge_axes(loop.shape, strides, order)
    same = uniform_numbers(loop.operands, (not s[0] for s in steps[len(loop.targets) :]))
    prelude = kinds.includes(every) + functor(loop.results, same)
    if tiled := _transposed_inputs(every, sizes, steps):
        _plan_tiled(p, prelude, every, sizes, steps, *tiled)
    elif 0 not in sizes:
        _plan_packs(p, prelude, every, sizes, steps)
    return ()


@lru_cache(maxsize=4096)
def functor(results: Nodes, same: tuple[bool, ...]) -> str:
    parameters = to_cuda.operands(len(same), len(results))
    uniform = nodes.uniform(results, same.__getitem__)
    apply = to_cuda.function("apply", parameters, results, uniform=uniform)
    return to_cuda.struct([apply], results)


def _plan_packs(
    p: Builder, prelude: str, operands: list[Operand], sizes: list[int], steps: list[list[int]]
) -> None:
    widest = kinds.pack_width([operand for operand, strides in zip(operands, steps) if strides[0]])
    vec = aligned_packs(widest, sizes[0] if len(sizes) > 1 else 0, operands, steps)
    long = len(sizes) > 1 and sizes[0] >= _MIN_RAGGED_PACKS * widest and steps[0][0] == 1
    narrow = 2 * vec < widest  # packs of half the width lose little
    ragged = ragged_accesses(operands, steps, steps[0], widest) if narrow and long else None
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
        f"TiledInput<{k}, {o.ref.dtype.ctype}, {o.dtype.ctype}, {array}>"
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
