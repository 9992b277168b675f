"""Plans one reduction of a formula, on either backend."""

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
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape, ceil_div, next_power_of_two
from baracuda_core.ir import operands as kinds
from baracuda_core.ir import to_cuda, to_numpy
from baracuda_core.ir.functions import cast
from baracuda_core.ir.operands import Constant, Operand, Output
from baracuda_core.ir.parse import Formula, parse
from baracuda_core.ir.reducers import PROD, SCALED_PROD, Reducer

_SOURCE = "reduce/reduce.cu"
_THREADS = 256
_WARP = 32
_BYTES_IN_FLIGHT = 64  # a thread
_BLOCKS_PER_SM = 4  # that a split reduction aims for: one wave, with enough loads in flight
_STATIC_SHARED_BYTES = 48 << 10


def reduce(
    p: Builder,
    reducer: Reducer,
    term: str,
    dims: Sequence[int],
    outputs: Ref | Sequence[Ref | None],
    /,
    finish: Any = None,
    compute: Any = None,
    statics: Any = (),
    **values: Any,
) -> None:
    """outputs = finish(the reduction over `dims` of term(values)), accumulated in `compute`.

    Values are as for `elementwise`. Outputs have the kept axes, with or without the reduced ones
    as 1s. `finish` may read the reducer's fields and numbers; by default it gives the fields.
    """
    listed = [outputs] if isinstance(outputs, Ref) else outputs
    refs = [ref for ref in listed if ref is not None]
    if not refs or not refs[0].size:
        return
    compute = compute or kinds.compute_dtype(values, refs)
    reducer = SCALED_PROD if reducer is PROD and compute.inexact else reducer
    texts = term, finish or ", ".join(reducer.fields) + ","
    formulas, operands = kinds.settle(texts, compute, values, statics)
    shapes = {name: v.shape for name, v in values.items() if isinstance(v, Ref | Operand)}
    shape = geometry.broadcast_shapes(**shapes)
    dims = sorted(dim % len(shape) for dim in dims) if shape else []
    kept_shape = tuple(1 if d in dims else size for d, size in enumerate(shape))
    written = []
    for k, ref in enumerate(listed):
        if ref is not None:
            strides = geometry.reshaped_strides(ref.shape, ref.strides, kept_shape)
            assert strides is not None and ref.size == prod(kept_shape)
            written.append(Output(ref.view(kept_shape, strides), k))
    if p.on_host:
        _plan_host(p, reducer, formulas, compute, shape, dims, written, operands)
    else:
        prelude = kinds.includes(operands)
        prelude += functor(*formulas, reducer.fields, len(written), tuple(operands), compute)
        _Launches(p, reducer, prelude, compute, shape, dims, [*written, *operands.values()]).add()


@lru_cache(maxsize=4096)
def functor(
    term: Formula,
    finish: Formula,
    fields: tuple[str, ...],
    outputs: int,
    names: tuple[str, ...],
    compute: DType,
) -> str:
    operands = kinds.parameters(outputs, names)
    apply = to_cuda.function("apply", term, operands, compute)
    unpacked = to_cuda.function(
        "finish_with", finish, kinds.parameters(0, fields) + operands, compute
    )
    gets = "".join(f"get<{k}>(fields), " for k in range(len(fields)))
    forward = (
        "  static BC_INLINE auto finish(auto fields, auto... rest) {\n"
        f"    return finish_with({gets}rest...);\n  }}\n"
    )
    return f"{to_cuda.includes(term, finish)}struct Formula {{\n{apply}{unpacked}{forward}}};"


def plain_functor(term: str, finish: str, state: str, compute: DType) -> str:
    """For a kernel of fixed operands: Formula::apply(x, p) and Formula::finish(state, p)."""
    formulas = parse(term), parse(finish)
    members = (
        to_cuda.function(name, formula, kinds.parameters(0, (operand, "p")), compute)
        for name, formula, operand in zip(("apply", "finish"), formulas, ("x", state))
    )
    return f"{to_cuda.includes(*formulas)}struct Formula {{\n{''.join(members)}}};"


def _plan_host(
    p: Builder,
    reducer: Reducer,
    formulas: list[Formula],
    compute: DType,
    shape: Shape,
    dims: list[int],
    outputs: list[Output],
    operands: dict[str, Operand],
) -> None:
    kept = [d for d in range(len(shape)) if d not in dims]

    def run(frame: Frame) -> None:
        arrays = {name: operand.array(frame) for name, operand in operands.items()}
        (terms,) = to_numpy.evaluate(formulas[0], arrays, compute)
        terms = np.broadcast_to(cast(terms, compute), shape).transpose(*kept, *dims)
        # NumPy sums pairwise only along a dense axis.
        rows = np.ascontiguousarray(terms).reshape(*outputs[0].shape, prod(shape[d] for d in dims))
        arrays.update(zip(reducer.fields, reducer.host(rows)))
        results = to_numpy.evaluate(formulas[1], arrays, compute)
        for output in outputs:
            np.copyto(frame.value(output.ref), cast(results[output.result], output.ref.dtype))

    p.callback(run)


class _Launches:
    def __init__(
        self,
        p: Builder,
        reducer: Reducer,
        prelude: str,
        compute: DType,
        shape: Shape,
        dims: list[int],
        operands: list[Operand],
    ) -> None:
        self.p, self.prelude, self.compute, self.operands = p, prelude, compute, operands
        strides = [geometry.broadcast_strides(o.shape, o.strides, shape) for o in operands]
        read = [k for k, o in enumerate(operands) if not isinstance(o, Output | Constant)]
        lead = max(read, key=lambda k: prod(operands[k].shape) * operands[k].itemsize, default=0)
        kept = layout.fastest_first(strides[lead], [d for d in range(len(shape)) if d not in dims])
        reduced = dims[::-1] if reducer.ordered else layout.fastest_first(strides[lead], dims)
        self.kept, kept_steps = layout.merge_axes(shape, strides, kept)
        self.reduced, reduced_steps = layout.merge_axes(shape, strides, reduced)
        self.inner = (abs(reduced_steps[lead][0]) or 2**63) <= (abs(kept_steps[lead][0]) or 2**63)
        first, second = (reduced_steps, kept_steps) if self.inner else (kept_steps, reduced_steps)
        self.steps = [a + b for a, b in zip(first, second)]
        self.sizes = self.reduced + self.kept if self.inner else self.kept + self.reduced
        self.index = layout.index_type(self.sizes, self.steps)
        self.packed = [k for k in read if operands[k].itemsize and self.steps[k][0]]
        self.reducer = f"{reducer.ctype}<{compute.ctype}, {self.index}>"
        self.state_bytes = reducer.state_bytes(compute)
        self.costly_merge = len(reducer.fields) > 1

    def _width(self, limit: int) -> int:
        """Of packs that are aligned wherever they start."""
        vec = layout.aligned_width(limit, self.sizes[0])
        for k in self.packed:
            vec = layout.aligned_width(vec, self.operands[k].align, *self.steps[k][1:])
        return vec

    def add(self) -> None:
        p, outputs, length = self.p, prod(self.kept), prod(self.reduced)
        moved = [self.operands[k] for k in self.packed]
        dense = bool(moved) and all(self.steps[k][0] == 1 for k in self.packed)
        limit = kinds.pack_width(moved) if dense else 1
        if self.inner:
            vec, own_arguments = self._inner_packs(limit)
        else:
            fitting = _STATIC_SHARED_BYTES // (_THREADS * self.state_bytes)
            vec = self._width(min(limit, 8, 1 << fitting.bit_length() - 1))
        unroll = min(ceil_div(_BYTES_IN_FLIGHT, vec * sum(o.itemsize for o in moved) or 64), 8)

        if self.inner:
            sharing = min(next_power_of_two(ceil_div(length, vec * unroll)), _THREADS)
            # Merging states costs as much as several rounds, so long rows get fewer threads while
            # that leaves blocks for several waves.
            plenty = 4 * p.gpu.processors * _BLOCKS_PER_SM * _THREADS
            while self.costly_merge and sharing > _WARP and outputs * sharing >= 2 * plenty:
                sharing //= 2
            # Up to 8 threads with one pack each keep the reads of a short row coalesced.
            sharing = max(sharing, min(next_power_of_two(ceil_div(length, vec)), 8))
            blocks, per_round = ceil_div(outputs * sharing, _THREADS), sharing * vec * unroll
            own_arguments.insert(0, i32(sharing))
        else:
            rows = min(next_power_of_two(ceil_div(length, 2 * unroll)), _THREADS // _WARP)
            lanes = min(_THREADS // rows, next_power_of_two(outputs // vec))
            blocks, per_round = ceil_div(outputs // vec, lanes), _THREADS // lanes * unroll
            own_arguments = [i32(lanes)]
        splits = max(min(p.gpu.processors * _BLOCKS_PER_SM // blocks, length // (2 * per_round)), 1)
        partials = (
            p.empty((splits, outputs, self.state_bytes), dtypes.uint8) if splits > 1 else None
        )

        index, rank = self.index, len(self.sizes)
        accesses = [
            "kStrided" if isinstance(o, Output) else kinds.access(steps[0])
            for o, steps in zip(self.operands, self.steps)
        ]
        types = ", ".join(
            o.ctype(a, f"Array<{index}, {rank}>") for o, a in zip(self.operands, accesses)
        )
        kept_type, kept = (
            f"Shape<{index}, {len(self.kept)}>",
            layout.shape_argument(index, self.kept),
        )
        operands = kinds.arguments(p, self.operands, self.steps, index)
        name = (
            f"reduce_{'inner' if self.inner else 'outer'}<Formula, {self.reducer}, "
            f"{self.compute.ctype}, {vec}, {unroll}, Shape<{index}, {len(self.reduced)}>, "
            f"{kept_type}, {types}>"
        )
        shapes = layout.shape_argument(index, self.reduced), kept
        kernel = Kernel(_SOURCE, name, self.prelude)
        p.launch(kernel, (blocks, splits), _THREADS, *shapes, partials, *own_arguments, *operands)
        if partials is None:
            return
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
