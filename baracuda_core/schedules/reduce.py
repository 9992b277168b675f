"""The reduce schedule (kernels_cu/reduce/reduce.cu): one pass of reductions, along any axes."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import WARP, Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.ir import nodes, to_cuda
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.ir.nodes import Node, Nodes
from baracuda_core.ir.operands import Constant, Input, Output
from baracuda_core.ir.reducers import REDUCERS
from baracuda_core.schedules.packs import LINE_THREADS, uniform_numbers
from baracuda_core.schedules.row_functor import fields, joint

_SOURCE = "reduce/reduce.cu"
_THREADS = 256
_BYTES_IN_FLIGHT = 64  # a thread
_MOST_MOVED_BYTES = 160  # of a round's loads and stores: more spill under reduce_outer's bound
_BLOCKS_PER_SM = 4  # that a split reduction aims for: one wave, with enough loads in flight
_STATIC_SHARED_BYTES = 48 << 10
_MOST_STATE_BYTES = 96
_CACHED_BYTES = 24 << 20
_ENOUGH_PACKS = 256


def schedule(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]] | None:
    sums = {loop.summed(ref) for ref in loop.targets} - {()}
    if not loop.row and len(sums) == 1:
        pairs = zip(loop.results, loop.targets)
        results = tuple(nodes.row_sum(x) if loop.summed(ref) else x for x, ref in pairs)
        loop = loop._replace(row=sums.pop(), results=results)
    once = tuple(loop.is_per_row(ref) for ref in loop.targets)
    same = uniform_numbers(loop.operands, map(loop.is_per_row, loop.operands))
    if sums or not any(once) or not (found := _functor(loop.results, once, same)):
        return None
    launches = _Launches(p, loop, found)
    return launches.add if launches.fits else None


class _Functor(NamedTuple):
    text: str
    states: list[tuple[str, Node]]
    places: list[int]  # of each result, among those of `apply` or of `finish`


@lru_cache(maxsize=4096)
def _functor(results: Nodes, once: tuple[bool, ...], same: tuple[bool, ...]) -> _Functor | None:
    known_after = nodes.passes(results)
    if max(known_after.values()) != 1 or any(known_after[x] > on for x, on in zip(results, once)):
        return None
    reductions = [x for x in known_after if x.op == "reduce"]
    states = [*dict.fromkeys(map(nodes.state, reductions))]
    applied, finished, places = [term for _, term in states], list[Node](), []
    for x, on in zip(results, once):
        places.append(len(group := finished if on else applied))
        group.append(x)
    parameters = to_cuda.operands(len(same), len(results))
    uniform = nodes.uniform(applied, same.__getitem__)
    members = (
        to_cuda.function("apply", parameters, applied, uniform=uniform),
        to_cuda.function(
            "finish", ["auto fields", *parameters], finished, fields(reductions, states)
        ),
    )
    return _Functor(to_cuda.struct(members, results), states, places)


class _Launches:
    def __init__(self, p: Builder, loop: Loop, functor: _Functor) -> None:
        self.p, shape, dims = p, loop.shape, loop.row
        self.operands = operands = [*map(Output, loop.targets, functor.places), *loop.operands]
        self.per_row = [loop.is_per_row(operand) for operand in operands]
        self.prelude = kinds.includes(operands) + functor.text
        reducers = [(REDUCERS[name], term.dtype) for name, term in functor.states]
        strides = [loop.strides(operand) for operand in operands]
        read = [
            k
            for k, (operand, per_row) in enumerate(zip(operands, self.per_row))
            if not isinstance(operand, Constant) and not (per_row and isinstance(operand, Output))
        ]
        lead = max(read, key=lambda k: prod(operands[k].shape) * operands[k].itemsize, default=0)
        kept = layout.fastest_first(strides[lead], [d for d in range(len(shape)) if d not in dims])
        ordered = any(reducer.ordered for reducer, _ in reducers)
        reduced = dims[::-1] if ordered else layout.fastest_first(strides[lead], dims)
        self.kept, kept_steps = layout.merge_axes(shape, strides, kept)
        self.reduced, reduced_steps = layout.merge_axes(shape, strides, reduced)
        self.inner = (abs(reduced_steps[lead][0]) or 2**63) <= (abs(kept_steps[lead][0]) or 2**63)
        first, second = (reduced_steps, kept_steps) if self.inner else (kept_steps, reduced_steps)
        self.steps = [a + b for a, b in zip(first, second)]
        self.sizes = self.reduced + self.kept if self.inner else self.kept + self.reduced
        self.index = layout.index_type(self.sizes, self.steps)
        self.packed = [k for k in read if operands[k].itemsize and self.steps[k][0]]
        self.reducer = joint(functor.states, self.index)
        sizes = [reducer.state_bytes(dtype) for reducer, dtype in reducers]
        unit = max(max(dtype.itemsize, 8 * reducer.ordered) for reducer, dtype in reducers)
        self.state_bytes = sum(ceil_div(size, unit) * unit for size in sizes)
        self.costly_merge = sum(len(reducer.fields) for reducer, _ in reducers) > 1
        scattered = (isinstance(operands[k], Output) and self.steps[k][0] != 1 for k in self.packed)
        self.fits = self.state_bytes <= _MOST_STATE_BYTES and not any(scattered)

    def _width(self, limit: int) -> int:
        """Of packs that are aligned wherever they start."""
        vec = layout.aligned_width(limit, self.sizes[0])
        for k in self.packed:
            vec = layout.aligned_width(vec, self.operands[k].align, *self.steps[k][1:])
        return vec

    def add(self) -> Sequence[Loop]:
        p, outputs, length = self.p, prod(self.kept), prod(self.reduced)
        moved = [self.operands[k] for k in self.packed]
        dense = bool(moved) and all(self.steps[k][0] == 1 for k in self.packed)
        limit = kinds.pack_width(moved) if dense else 1
        if self.inner:
            vec, own_arguments = self._inner_packs(limit)
        else:
            fitting = _STATIC_SHARED_BYTES // (_THREADS * self.state_bytes)
            vec = self._width(min(limit, 8, 1 << fitting.bit_length() - 1))
        # A draw takes registers as a load does.
        loaded = sum(
            (o.ref if type(o) is Input else o).dtype.itemsize
            for o in moved
            if type(o) is not Output
        )
        unroll = min(ceil_div(_BYTES_IN_FLIGHT, vec * loaded or 64), 8)
        if not self.inner and (stored := sum(o.itemsize for o in moved if type(o) is Output)):
            unroll = max(min(unroll, _MOST_MOVED_BYTES // (vec * (loaded + stored))), 1)

        alone, resident = False, _BLOCKS_PER_SM
        if self.inner:
            sharing = min(next_power_of_two(ceil_div(length, vec * unroll)), _THREADS)
            # Merging states costs as much as several rounds, so long rows get fewer threads while
            # that leaves blocks for several waves.
            plenty = 4 * p.gpu.processors * _BLOCKS_PER_SM * _THREADS
            while self.costly_merge and sharing > WARP and outputs * sharing >= 2 * plenty:
                sharing //= 2
            # Up to 8 threads with one pack each keep the reads of a short row coalesced.
            sharing = max(sharing, min(next_power_of_two(ceil_div(length, vec)), 8))
            blocks, per_round = ceil_div(outputs * sharing, _THREADS), sharing * vec * unroll
            own_arguments.insert(0, i32(sharing))
        else:
            rows = min(next_power_of_two(ceil_div(length, 2 * unroll)), _THREADS // WARP)
            lanes = min(_THREADS // rows, next_power_of_two(outputs // vec))
            while lanes > LINE_THREADS and -(outputs // vec) % lanes > outputs // vec // 8:
                lanes //= 2  # the last block's lanes would idle
            resident -= self.state_bytes * vec > 64  # kReduceBlocks
            # On partial sums, which L2 holds, a second launch costs more than narrow blocks.
            cached = outputs * length * loaded <= _CACHED_BYTES and length >= _THREADS // 4
            if alone := cached and outputs // vec >= _ENOUGH_PACKS:
                lanes = 4 if outputs // vec < 4 * _ENOUGH_PACKS else 8
            blocks, per_round = ceil_div(outputs // vec, lanes), _THREADS // lanes * unroll
            own_arguments = [i32(lanes)]
        splits = max(min(p.gpu.processors * resident // blocks, length // (2 * per_round)), 1)
        splits = 1 if alone else splits
        partials = (
            p.empty((splits, outputs, self.state_bytes), dtypes.uint8) if splits > 1 else None
        )

        index, rank = self.index, len(self.sizes)
        array = f"Array<{index}, {rank}>"
        plain = (
            o.ctype("kStrided" if once and type(o) is Output else kinds.access(steps[0]), array)
            for o, steps, once in zip(self.operands, self.steps, self.per_row)
        )
        types = ", ".join(f"PerRow<{t}>" if once else t for t, once in zip(plain, self.per_row))
        kept_type, kept = (
            f"Shape<{index}, {len(self.kept)}>",
            layout.shape_argument(index, self.kept),
        )
        operands = kinds.arguments(p, self.operands, self.steps, index)
        name = (
            f"reduce_{'inner' if self.inner else 'outer'}<Formula, {self.reducer}, "
            f"{vec}, {unroll}, Shape<{index}, {len(self.reduced)}>, "
            f"{kept_type}, {types}>"
        )
        shapes = layout.shape_argument(index, self.reduced), kept
        kernel = Kernel(_SOURCE, name, self.prelude)
        p.launch(kernel, (blocks, splits), _THREADS, *shapes, partials, *own_arguments, *operands)
        if partials is None:
            return ()
        sharing = min(next_power_of_two(ceil_div(splits, 4)), _THREADS)
        kept_at = len(self.reduced) if self.inner else 0
        name = f"reduce_partials<Formula, {self.reducer}, {kept_at}, {rank}, {kept_type}, {types}>"
        p.launch(
            Kernel(_SOURCE, name, self.prelude),
            ceil_div(outputs * sharing, _THREADS),
            _THREADS,
            *(kept, partials, i32(splits), i32(sharing)),
            *operands,
        )
        return ()

    def _inner_packs(self, limit: int) -> tuple[int, list[Any]]:
        """The pack width, and how far past an aligned pack each row starts."""
        aligned = [layout.index_array("i32", [0] * len(self.kept))]
        if len(self.reduced) > 1 or limit == 1:
            return self._width(limit), aligned
        # A flat row is peeled to an aligned start, if that aligns all its operands at once.
        phases = {tuple(step % limit for step in self.steps[k][1:]) for k in self.packed}
        moved = [self.operands[k] for k in self.packed]
        if len(phases) > 1 or any(operand.align < limit for operand in moved):
            return self._width(limit), aligned
        return limit, [layout.index_array("i32", phases.pop())]
