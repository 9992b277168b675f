"""The scan schedule (kernels_cu/scan/scan.cu): a running merge of a formula along one axis."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame, Kernel
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.ir import formula, nodes, to_cuda, to_numpy
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.functions import cast
from baracuda_core.ir.nodes import Nodes
from baracuda_core.ir.operands import Operand, Output
from baracuda_core.schedules.scanners import Scanner

_SOURCE = "scan/scan.cu"
_THREADS = 256
_HELD_BYTES = 128  # of states, in a thread's registers
_MAX_UNROLL = 16
_MIN_LANES = 8  # with full packs, they read a whole 128-byte line
_BLOCKS_PER_SM = 4  # that run at once


class _Scan(NamedTuple):
    scanner: Scanner
    compute: DType
    dim: int
    reverse: bool
    exclusive: bool

    @property
    def field_dtypes(self) -> list[DType]:
        special = {"index": dtypes.int64, "key": dtypes.int64, "peak": self.compute.real}
        special |= dict.fromkeys(("factor_exponent", "term_exponent"), dtypes.int32)
        return [special.get(field, self.compute) for field in self.scanner.fields]


def scan(
    p: Builder,
    scanner: Scanner,
    term: str,
    dim: int,
    outputs: Ref | Sequence[Ref | None],
    /,
    finish: Any = None,
    compute: Any = None,
    reverse: Any = False,
    exclusive: Any = False,
    **values: Any,
) -> None:
    """outputs = finish(the running merge along `dim` of term(values)), carried in `compute`.

    Values are as for `elementwise`. `finish` may read the scanner's fields and the values; by
    default it gives the fields. An exclusive scan leaves each position's own term out.
    """
    listed = [outputs] if isinstance(outputs, Ref) else outputs
    written = [
        Output(ref if ref.ndim else ref.reshape(1), k)
        for k, ref in enumerate(listed)
        if ref is not None
    ]
    if not written or not written[0].ref.size:
        return
    compute = compute or kinds.compute_dtype(values, [o.ref for o in written])
    job = _Scan(scanner, compute, dim % len(written[0].shape), reverse, exclusive)
    operands, typed, statics = kinds.named(values, compute)
    fields = tuple(zip(scanner.fields, job.field_dtypes))
    terms = formula.read(term, typed, compute, statics)
    results = formula.read(finish or ", ".join(scanner.fields), typed + fields, compute, statics)
    if p.on_host:
        _plan_host(p, job, terms, results, written, operands)
    else:
        prelude = _functor(terms, results, len(written), len(operands), (*job.field_dtypes,))
        _Launches(p, job, kinds.includes(operands) + prelude, [*written, *operands]).add()


@lru_cache(maxsize=4096)
def _functor(
    terms: Nodes, results: Nodes, outputs: int, count: int, fields: tuple[DType, ...]
) -> str:
    parameters = to_cuda.operands(count, outputs)
    known = {
        nodes.operand(count + k, dtype): f"{dtype.ctype}(get<{k}>(fields))"
        for k, dtype in enumerate(fields)
    }
    finish = to_cuda.function("finish", ["auto fields", *parameters], results, known)
    return to_cuda.struct([to_cuda.function("apply", parameters, terms), finish], terms + results)


def _plan_host(
    p: Builder,
    job: _Scan,
    terms: Nodes,
    results: Nodes,
    outputs: list[Output],
    operands: list[Operand],
) -> None:
    step = -1 if job.reverse else 1
    term_dtypes = [job.compute] * len(terms) if job.scanner.lift else job.field_dtypes

    def run(frame: Frame) -> None:
        arrays = [operand.array(frame) for operand in operands]
        lines = [
            np.broadcast_to(cast(term, dtype), outputs[0].shape).swapaxes(0, job.dim)[::step]
            for term, dtype in zip(to_numpy.evaluate(terms, arrays), term_dtypes)
        ]
        states = job.scanner.lift(*lines) if job.scanner.lift else lines
        scanned = (job.scanner.exclusive if job.exclusive else job.scanner.inclusive)(states)
        made = to_numpy.evaluate(
            results, arrays + [s[::step].swapaxes(0, job.dim) for s in scanned]
        )
        for output in outputs:
            np.copyto(frame.value(output.ref), cast(made[output.result], output.ref.dtype))

    p.callback(run)


def mailboxes(p: Builder, lines: int, tiles: int, state_bytes: int) -> tuple[Ref | None, int]:
    """The trees of look_back.cuh, one for each line, and the number of nodes in one."""
    nodes = sum(tiles >> shift for shift in range(0, 32, 5))
    shape = lines, nodes, ceil_div(state_bytes, 4)
    return p.zeros(shape, dtypes.int64) if tiles > 1 else None, nodes


class _Launches:
    def __init__(self, p: Builder, job: _Scan, prelude: str, operands: list[Operand]) -> None:
        self.p, self.prelude = p, prelude
        shape = operands[0].shape
        strides = [geometry.broadcast_strides(o.shape, o.strides, shape) for o in operands]
        others = layout.fastest_first(strides[0], [d for d in range(len(shape)) if d != job.dim])
        self.lines, across = layout.merge_axes(shape, strides, others)
        (self.length,), along = layout.merge_axes(shape, strides, [job.dim])
        self.inner = (abs(along[0][0]) or 2**63) <= (abs(across[0][0]) or 2**63)
        steps = [a + b if self.inner else b + a for a, b in zip(along, across)]
        sizes = [self.length, *self.lines] if self.inner else [*self.lines, self.length]
        self.index = index = layout.index_type(sizes, steps)

        counts = "index" in job.scanner.fields or "key" in job.scanner.fields
        member = max(job.compute.itemsize, int(index[1:]) // 8 * counts)
        self.state_bytes = max(len(job.scanner.fields) * member, 4)
        moved = [(o, s) for o, s in zip(operands, steps) if o.itemsize and s[0]]
        # Going forward, a long line may end in a tail that is short of a pack.
        whole = 0 if self.inner and not job.reverse and self.length > _THREADS else sizes[0]
        self.vec = layout.aligned_width(kinds.pack_width([o for o, _ in moved]), 8, whole)
        for operand, (first, *rest) in moved:
            self.vec = layout.aligned_width(self.vec, operand.align, *rest) if first == 1 else 1
        self.unroll = min(max(_HELD_BYTES // (self.vec * self.state_bytes), 2), _MAX_UNROLL)

        state = f"{job.scanner.ctype}<{job.compute.ctype}, {index}>"
        flags = f"{job.reverse}, {job.exclusive}".lower()
        self.scan = f"Scan<Formula, {state}, {self.vec}, {flags}>"
        array = f"Array<{index}, {len(sizes)}>"
        types = (o.ctype(kinds.access(s[0]), array) for o, s in zip(operands, steps))
        self.types = f"Shape<{index}, {len(self.lines)}>, {', '.join(types)}"
        self.extent = layout.shape_argument(index, self.lines), self._count(self.length)
        self.operands = kinds.arguments(p, operands, steps, index)

    def _count(self, value: int) -> Any:
        return i32(value) if self.index == "i32" else value

    def add(self) -> None:
        (self._add_inner if self.inner else self._add_outer)()

    def _add_inner(self) -> None:
        lines, (packs, tail) = prod(self.lines), divmod(self.length, self.vec)
        threads = min(next_power_of_two(ceil_div(packs, self.unroll)), _THREADS)
        threads = max(threads, min(next_power_of_two(packs), _MIN_LANES))
        unroll = min(self.unroll, next_power_of_two(ceil_div(packs, threads)))
        tiles = ceil_div(packs, threads * unroll)
        name = f"scan_inner<{self.scan}, {unroll}, {str(tail > 0).lower()}, {self.types}>"
        self.p.launch(
            Kernel(_SOURCE, name, self.prelude),
            ceil_div(lines * threads, _THREADS) * tiles,
            _THREADS,
            *self.extent,
            i32(threads),
            i32(tiles),
            *mailboxes(self.p, lines, tiles, self.state_bytes),
            *self.operands,
        )

    def _add_outer(self) -> None:
        p, packs = self.p, prod(self.lines) // self.vec
        resident, unroll = p.gpu.processors * _BLOCKS_PER_SM, min(self.unroll, 8)
        # Strips are narrow enough to make several waves, unless the lines are too short for that.
        narrowest = _MIN_LANES if self.vec > 1 else 32
        if 2 * packs < 3 * narrowest * p.gpu.processors:
            narrowest //= 2  # half lines, rather than too few blocks to keep loads in flight
        lanes = max(next_power_of_two(packs // (4 * resident)), narrowest)
        lanes = max(lanes, _THREADS // next_power_of_two(ceil_div(self.length, unroll)))
        lanes = min(lanes, next_power_of_two(packs), _THREADS)
        blocks, per_round = ceil_div(packs, lanes), _THREADS // lanes * unroll
        # Splitting reads everything twice, which pays only if half of the processors would idle.
        splits = resident // blocks if 2 * blocks < p.gpu.processors else 1
        chunk = ceil_div(self.length, splits * per_round) * per_round
        splits = ceil_div(self.length, chunk)
        room = (splits, packs, self.vec * self.state_bytes)
        totals = p.empty(room, dtypes.uint8) if splits > 1 else None
        for totalling, chunks in ("true", splits - 1), ("false", splits):
            name = f"scan_outer<{self.scan}, {unroll}, {totalling}, {self.types}>"
            own = self._count(chunk), i32(lanes), totals
            kernel = Kernel(_SOURCE, name, self.prelude)
            p.launch(kernel, (blocks, chunks), _THREADS, *self.extent, *own, *self.operands)
