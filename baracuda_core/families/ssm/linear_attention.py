"""Plans the sweeps of linear_attention.cu, whose head gives the recurrence, on either backend."""

from math import prod
from typing import NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.ssm.operands import strided
from baracuda_core.ir.functions import Array
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.alignment import in_whole_packs
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.scan import scan
from baracuda_core.schedules.scanners import AFFINE

STEPS = 64  # in a tile
_THREADS = 128
_ROW_BYTES = 256  # of a tile of k; deeper ones are split, and their outputs summed


class Sweeps(NamedTuple):
    """Sequences are [batch, step, head or group, column]; states [segment, batch, head, v, k]."""

    p: Builder
    dt: Ref
    A: Ref
    segment: int  # steps
    precise: bool = False
    strict: bool = False  # a step's output leaves out the step's own term

    @property
    def segments(self) -> int:
        return max(ceil_div(self.dt.shape[1], self.segment), 1)

    def boundaries(self, k: Ref, v: Ref, start: Ref | None, reverse: bool = False) -> Ref:
        """The states between the segments and at both ends: each segment's own, then a scan."""
        p, count, (batch, _, heads) = self.p, self.segments, self.dt.shape
        states = p.empty((count + 1, batch, heads, v.shape[3], k.shape[3]), self.A.dtype)
        decays = p.zeros((count + 1, batch, heads, 1, 1), self.A.dtype)
        given = states.select(0, count if reverse else 0)
        elementwise(p, "0 if start is None else start", given, start=start)
        leaving, own = (ref.narrow(0, int(not reverse), count) for ref in (states, decays))
        self.run(None, k, v, None, None, reverse, leaving=leaving, decays=own)
        scan(p, AFFINE, "a, b", 0, [None, states], reverse=reverse, a=decays, b=states)
        return states

    def run(
        self,
        q: Ref | None,
        k: Ref,
        v: Ref,
        entering: Ref | None,
        output: Ref | None,
        reverse: bool = False,
        skip: Ref | None = None,
        leaving: Ref | None = None,
        decays: Ref | None = None,
    ) -> None:
        p, dtype, (batch, length, heads) = self.p, k.dtype, self.dt.shape
        if p.on_host:
            sequences, others = (q or k, k, v), (skip, entering, leaving, decays, output)
            p.host(
                _on_host, sequences, self.dt, self.A, self.segment, reverse, self.strict, *others
            )
            return
        depth = min(max(next_power_of_two(k.shape[3]), 32), _ROW_BYTES // dtype.itemsize)
        parts = max(ceil_div(k.shape[3], depth), 1)
        blocks = ceil_div(v.shape[3], STEPS), parts, heads, self.segments, batch
        written = output and (
            output.unsqueeze(0) if parts == 1 else p.empty((parts, *output.shape), dtype.wide)
        )
        precise = self.precise and dtype.wide is not dtype
        types = dtype.ctype, (written or k).dtype.ctype, depth, 2 - v.shape[3] % 2
        name = ", ".join(map(str, (*types, bool(output), reverse, precise))).lower()
        row_bytes = [n * dtype.itemsize + VECTOR_BYTES for n in (depth, STEPS)]
        deep_tiles = 2 + bool(output) * (1 + precise)
        p.launch(
            Kernel("ssm/linear_attention.cu", f"linear_attention<{name}>"),
            prod(blocks),
            _THREADS,
            struct(
                layout.shape_argument("i32", blocks),
                *(length, self.segment, i32(v.shape[3], k.shape[3]), int(self.strict)),
                *(self._heads(ref) for ref in (q or k, k, v)),
                *map(strided, (self.dt, self.A, skip), (3, 1, 2)),
                *map(strided, (entering, leaving, decays, written), (5, 5, 3, 4)),
            ),
            shared_bytes=STEPS
            * (deep_tiles * row_bytes[0] + row_bytes[1] + 4 * dtype.wide.itemsize),
        )
        if output and parts > 1:
            reduce(p, SUM, "x", [0], output, x=written)

    def _heads(self, ref: Ref) -> Packed:
        ref = in_whole_packs(self.p, ref)
        return struct(strided(ref, 3), i32(self.dt.shape[2] // (ref.shape[2] or 1), ref.shape[3]))


def _on_host(
    sequences: tuple[Array, ...],
    dt: Array,
    A: Array,
    segment: int,
    reverse: bool,
    strict: bool,
    skip: Array | None,
    entering: Array | None,
    leaving: Array | None,
    decays: Array | None,
    output: Array | None,
) -> None:
    batch, length, heads = dt.shape
    q, k, v = (x.astype(A.dtype).repeat(heads // (x.shape[2] or 1), 2) for x in sequences)
    for number, begin in enumerate(range(0, max(length, 1), segment)):
        state = np.zeros((batch, heads, v.shape[3], k.shape[3]), A.dtype)
        state += 0 if entering is None else entering[number]
        steps = range(begin, min(begin + segment, length))
        for t in reversed(steps) if reverse else steps:
            step = dt[:, t, :, None, None]
            decay, term = np.exp(step * A[:, None, None]), v[:, t, :, :, None] * k[:, t, :, None]
            earlier = state if reverse else decay * state
            state = earlier + (term if reverse else step * term)
            if output is not None:
                direct = 0 if skip is None else skip * v[:, t]
                read = earlier if strict else state
                output[:, t] = (read @ q[:, t, :, :, None])[..., 0] + direct
            if reverse:
                state *= decay
        if leaving is not None:
            leaving[number] = state
        if decays is not None:
            decays[number, ..., 0, 0] = np.exp(dt[:, begin : begin + segment].sum(1) * A)
