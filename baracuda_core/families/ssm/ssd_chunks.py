"""Plans Mamba-2's kernels, whose formulas are in ssd.cuh."""

from collections.abc import Sequence
from math import isqrt, prod
from typing import Any, NamedTuple

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP
from baracuda_core.base.dtypes import DType, float64, uint8
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.ssm.operands import Shares, cpp_type, heads_of, instance, strided
from baracuda_core.families.ssm.sequences import Sequences
from baracuda_core.families.ssm.ssd_host import STEPS, Problem
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.alignment import in_whole_packs
from baracuda_core.schedules.formulas import reduce
from baracuda_core.schedules.product.tiling import WARPGROUP

_PART = 64  # of a head's size
_STEPS_THREADS = 256
_STEP_SUMS = 6 * STEPS  # the numbers in a StepSums
_SWEEPS_PER_SM = 2
_SWEEP_STAGES = 3
_GRADIENT_STAGES = 3
_BLOCK_TURNS = 2  # what a block of the gradients costs beyond its turns


class _Sweep(NamedTuple):
    k: Ref
    v: Ref
    initial: Ref | None
    last: Ref | None
    kept: Ref | None = None
    reverse: bool = False


def _parts(ref: Ref | None) -> Packed:
    return struct(heads_of(ref and ref.select(0, 0)), ref.strides[0] if ref else 0)


class Chunks:
    """Its sequences have tokens, and its heads a size."""

    def __init__(self, p: Builder, s: Problem, sequences: Sequences) -> None:
        self.p, self.s, self.sequences, self.count = p, s, sequences, sequences.chunks(STEPS)
        self.x, self.B, self.C = (in_whole_packs(p, ref) for ref in (s.x, s.B, s.C))
        self.dtype: DType = s.x.dtype
        self.heads, self.size = s.x.shape[2:]
        self.parts, self.narrow = ceil_div(self.size, _PART), self.dtype.itemsize == 2
        wgmma = self.narrow and p.gpu.arch == "sm_90a"
        self.products = cpp_type("GroupProducts", self.dtype, wgmma)
        self.steps_bytes = STEPS * ((4 if self.narrow else 8) + 2 * self.dtype.wide.itemsize)
        self.steps = p.empty((self.count, self.heads, self.steps_bytes), uint8)
        self._for_each_head("ssd_steps", self.steps)

    def _for_each_head(self, template: str, *arguments: Any) -> None:
        s = self.s
        sizes = struct(
            *(self.sequences.argument, self.count, self.heads),
            *map(strided, (s.dt, s.A, s.dt_bias), (3, 1, 1)),
            *(number(bound, float64) for bound in s.dt_limit),
            s.dt_softplus,
        )
        blocks = ceil_div(self.count * self.heads * WARP, _STEPS_THREADS)
        kernel = instance("ssd_steps", template, self.dtype, s.dt.dtype)
        self.p.launch(kernel, blocks, _STEPS_THREADS, sizes, *arguments)

    def _tile_bytes(self, width: int) -> int:
        return STEPS * (width * self.dtype.itemsize + (0 if self.narrow else VECTOR_BYTES))

    def _depths(self) -> list[int]:
        """How many of the states a block may take, from the best down."""
        least, most = (n // self.dtype.itemsize for n in (128 if self.narrow else 64, 256))
        best = min(max(next_power_of_two(self.B.shape[3] or 1), least), most)
        return [depth for depth in (best, best // 2, best // 4) if depth >= least]

    def _depth_parts(self, depth: int) -> int:
        return max(ceil_div(self.B.shape[3], depth), 1)

    def _segment(self, blocks: int) -> int:
        """Segments fill the GPU, but each reads the shares of all before it. Packed sequences may
        be one long one and many short, so they are cut as one."""
        chunks, rows = ceil_div(self.sequences.length, STEPS), self.x.shape[0]
        fitting = self.p.gpu.processors * _SWEEPS_PER_SM // (rows * blocks)
        return ceil_div(chunks, max(min(fitting, isqrt(2 * chunks), chunks // 2), 1))

    def _sweep(self, sweeps: Sequence[_Sweep], output: Ref | None = None) -> None:
        p, s, wide, depth = self.p, self.s, self.dtype.wide, self._depths()[0]
        each = self.parts, self._depth_parts(depth), self.heads
        segment = self._segment(prod(each) * len(sweeps))
        blocks = *each, self.sequences.chunks(segment * STEPS)
        shared_out = segment * STEPS < self.sequences.length
        shape = ceil_div(self.count, segment), *each, depth // 2 + 1, WARPGROUP
        arguments = [
            struct(
                *(self.sequences.argument, layout.shape_argument("i32", blocks)),
                *(i32(segment, self.heads // s.B.shape[2], self.size, s.B.shape[3]), x.reverse),
                *map(heads_of, (self.C, x.k, x.v)),
                self.steps,
                p.empty(shape, wide) if shared_out else None,
                *(strided(s.D, 2), x.initial and p.dense(x.initial, wide), x.last),
                *(heads_of(x.kept), _parts(output)),
            )
            for x in sweeps
        ]
        # A state that the caller keeps is not limited to the precision of x.
        precise = self.narrow and any(x.last for x in sweeps)
        for sharing_out in (True, False) if shared_out else (False,):
            outputs = bool(output) and not sharing_out
            stage = self._tile_bytes(_PART) + self._tile_bytes(depth) * (1 + outputs)
            stage += self.steps_bytes
            fixed = self._tile_bytes(depth) * outputs + _PART * wide.itemsize
            room = p.gpu.shared_bytes // _SWEEPS_PER_SM - fixed
            stages = min(max(room // stage, 1), _SWEEP_STAGES)
            written = output.dtype if output and outputs else self.dtype
            classes = written, depth, stages, outputs, precise, len(sweeps)
            p.launch(
                instance("ssd_sweep", "ssd_sweep", self.products, *classes),
                (prod(blocks), len(sweeps)),
                WARPGROUP,
                *(struct(*arguments), sharing_out),
                shared_bytes=ceil_div(fixed + stages * stage, 128) * 128,
                overlaps=True,
            )

    def forward(self, output: Ref, last: Ref | None) -> None:
        parts = self._depth_parts(self._depths()[0])
        shares = Shares(self.p, output, 0, parts, self.x.shape[3], self.dtype.wide)
        self._sweep([_Sweep(self.B, self.x, self.s.initial_state, last)], shares.room)
        shares.add_up()

    def _gradient_tiling(self) -> tuple[int, int, int]:
        """The depth, the stages and their shared memory."""
        for depth in self._depths():
            fixed = 2 * self._tile_bytes(depth)
            stage = fixed + 2 * self._tile_bytes(_PART) + self.steps_bytes
            if stages := min((self.p.gpu.shared_bytes - fixed) // stage, _GRADIENT_STAGES):
                break
        return depth, stages, fixed + stages * stage

    def _turns_per_split(self, blocks: int, turns: int) -> int:
        """Splits fill the GPU's last wave, at the price of a pass that adds them."""

        def time(each: int) -> int:
            waves = ceil_div(blocks * ceil_div(turns, each), self.p.gpu.processors)
            return waves * (each + _BLOCK_TURNS * (1 if each == turns else 2))

        return min(range(turns, 0, -1), key=time)

    def backward(self, grad: Ref, grad_state: Ref | None, outputs: Sequence[Any]) -> None:
        d_x, d_dt, d_A, d_B, d_C, d_D, d_bias, d_initial = outputs
        p, s, wide, grad = self.p, self.s, self.dtype.wide, in_whole_packs(self.p, grad)
        groups, columns = self.B.shape[2:]
        states, d_states = (
            p.empty((self.count, self.heads, self.size, columns), self.dtype).permute(0, 2, 1, 3)
            for _ in range(2)
        )
        ahead = _Sweep(self.B, self.x, s.initial_state, None, states)
        self._sweep([ahead, _Sweep(self.C, grad, grad_state, d_initial, d_states, reverse=True)])

        depth, stages, shared_bytes = self._gradient_tiling()
        each = self._depth_parts(depth), groups, self.count
        turns = self.heads // groups * self.parts
        per_split = self._turns_per_split(prod(each), turns)
        blocks = ceil_div(turns, per_split), *each
        sums = p.empty((self.count, self.heads, self.parts * each[0], _STEP_SUMS), wide)
        with_gaps = p.zeros if self.sequences.offsets else p.empty
        d_skip = d_D and with_gaps((4 * self.count, self.heads, self.parts * _PART), wide)
        of_x = Shares(p, d_x, 0, each[0], self.x.shape[3], wide)
        of_B, of_C = (Shares(p, result, 0, blocks[0], columns, wide) for result in (d_B, d_C))
        classes = of_x.room.dtype, of_B.room.dtype, depth, stages
        p.launch(
            instance("ssd_gradients", "ssd_gradients", self.products, *classes),
            prod(blocks),
            2 * WARPGROUP,
            struct(
                *(self.sequences.argument, layout.shape_argument("i32", blocks)),
                i32(self.parts, turns, per_split, self.heads, self.size),
                *map(heads_of, (self.B, self.C, self.x, grad, d_states, states)),
                *(self.steps, strided(s.D, 2)),
                *(_parts(shares.room) for shares in (of_x, of_B, of_C)),
                *(sums, d_skip),
            ),
            shared_bytes=shared_bytes,
        )
        for shares in of_C, of_B, of_x:
            shares.add_up()

        totals = p.empty((self.count, self.heads, 2), wide)
        given = sums, i32(sums.shape[2]), strided(d_dt, 3), totals
        self._for_each_head("ssd_step_gradients", *given)
        reduce(p, SUM, "a, b", [0], [d_A, d_bias], a=totals.select(2, 0), b=totals.select(2, 1))
        if d_D:
            dims = [0] if d_D.ndim == 2 else [0, 2]
            reduce(p, SUM, "x", dims, d_D, x=d_skip.narrow(2, 0, self.size))
