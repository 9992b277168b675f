"""Any loop, in NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.steps import Frame
from baracuda_core.base.geometry import Shape
from baracuda_core.ir import to_numpy
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.loops import Loop, kept_shape
from baracuda_core.ir.reducers import SUM, Reducer


def _reduced(reducer: Reducer, terms: Array, shape: Shape, axes: Shape) -> list[Any]:
    kept = [d for d in range(len(shape)) if d not in axes]
    # NumPy sums pairwise only along a dense axis.
    rows = np.ascontiguousarray(np.broadcast_to(terms, shape).transpose(*kept, *axes))
    return [*reducer.host(rows.reshape(*kept_shape(shape, axes), prod(shape[d] for d in axes)))]


def schedule(p: Builder, loop: Loop) -> Callable[[], Sequence[Loop]]:
    def run(frame: Frame) -> None:
        arrays = [operand.array(frame) for operand in loop.operands]
        results = to_numpy.evaluate(
            loop.results, arrays, partial(_reduced, shape=loop.shape, axes=loop.row)
        )
        if len(results) > 1:  # a result may be an input that an earlier target overwrites
            results = [np.array(result) for result in results]
        for ref, result in zip(loop.targets, results):
            if summed := loop.summed(ref):
                shape = kept_shape(loop.shape, loop.row) if loop.is_per_row(ref) else loop.shape
                (result,) = _reduced(SUM, result, shape, summed)
            np.copyto(frame.value(ref), cast(result, ref.dtype))

    def plan() -> Sequence[Loop]:
        p.callback(run)
        return ()

    return plan
