"""Many small matrices in one launch: adapters on their way to tensor cores, and the partial sums
of thin products on their way back."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from baracuda_core.backends.arguments import Packed, i32, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import DType, float32, float64
from baracuda_core.base.geometry import ceil_div
from baracuda_core.ir.functions import Array, cast
from baracuda_core.schedules.product.launch import require_small

_THREADS, _SM_THREADS, _CAPACITY = 256, 2048, 6
# A thread's elements, and the terms of each that it loads at once: its time is the loads' latency.
_COPYING, _ADDING_FEW, _ADDING_MANY = (4, 1), (1, 16), (4, 4)


class PaddedSum(NamedTuple):
    """target[:rows, first : first + columns] = scale * terms.sum(0), and the rest is zero."""

    target: Ref
    terms: Ref  # (count, rows, columns)
    first: int = 0
    scale: float = 1.0

    def argument(self, sums: DType) -> Packed:
        target, terms = self.target, self.terms
        require_small(2 * target.size)
        sizes = i32(*target.shape, *terms.shape, self.first)
        return struct(
            target, terms, *target.strides, *terms.strides, number(self.scale, sums), sizes
        )


def _on_host(target: Array, terms: Array, first: int, scale: float, to: DType, sums: DType) -> None:
    _, rows, columns = terms.shape
    target.fill(0)
    np.copyto(target[:rows, first : first + columns], cast(cast(terms, sums).sum(0) * scale, to))


def padded_sums(p: Builder, parts: Sequence[PaddedSum]) -> None:
    by_dtypes = defaultdict(list)
    for part in parts:
        if part.target.size:
            by_dtypes[part.target.dtype, part.terms.dtype].append(part)
    for (to, source), alike in by_dtypes.items():
        sums = float64 if float64 in (to, source) else float32
        if p.on_host:
            for part in alike:
                p.host(_on_host, *part, to, sums)
            continue
        unroll, depth = _COPYING
        if any(part.terms.shape[0] > 1 for part in alike):
            one_wave = sum(part.target.size for part in alike) <= p.gpu.processors * _SM_THREADS
            unroll, depth = _ADDING_FEW if one_wave else _ADDING_MANY
        types = ", ".join(dtype.ctype for dtype in (to, source, sums))
        name = f"padded_sums<{types}, {unroll}, {depth}, {_CAPACITY}>"
        for start in range(0, len(alike), _CAPACITY):
            some = alike[start : start + _CAPACITY]
            blocks = ceil_div(max(part.target.size for part in some), _THREADS * unroll)
            members = [part.argument(sums) for part in some]
            p.launch(
                Kernel("lora/padded_sums.cu", name),
                (blocks, len(some)),
                _THREADS,
                struct(*(members * _CAPACITY)[:_CAPACITY]),
                overlaps=True,
            )
