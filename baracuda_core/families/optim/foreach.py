"""Plans one formula over lists of tensors, on either backend."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame, Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.families.uniform import Uniform, uniform
from baracuda_core.ir import formula, nodes, to_cuda, to_numpy
from baracuda_core.ir.formula import Statics, split_statics
from baracuda_core.ir.functions import cast
from baracuda_core.ir.nodes import Nodes

_SOURCE = "optim/foreach.cu"
_THREADS = 256
_BYTES_IN_FLIGHT = 128  # a thread
_ARGUMENT_BYTES = 4096  # what every CUDA version lets a kernel take
_UNIFORM_BYTES = 24


@dataclass(frozen=True)
class _Job:
    text: str
    statics: Statics
    lists: Mapping[str, Sequence[Ref]]
    results: Mapping[str, int]  # of the formula, that each written list takes
    uniforms: Mapping[str, Uniform]
    precise: Collection[str]
    skip: Uniform
    totals: Ref | None

    @property
    def sums(self) -> int:
        return self.totals.shape[1] if self.totals else 0

    def member(self, number: int) -> dict[str, Ref]:
        return {name: refs[number] for name, refs in self.lists.items()}

    def formula(self, member: Mapping[str, Ref]) -> Nodes:
        """Over the lists, then the uniforms."""
        compute, stored = widest(member.values()), next(iter(member.values())).dtype
        typed = tuple((name, self.seen_as(name, compute)) for name in (*member, *self.uniforms))
        return formula.read(self.text, typed, compute, (*self.statics, ("promoted", stored.name)))

    def seen_as(self, name: str, compute: DType) -> DType:
        return dtypes.float64 if name in self.precise else compute


def _read(results: Nodes, names: Collection[str]) -> set[str]:
    return {name for k, name in enumerate(names) if k in nodes.compacted(results)[1]}


def foreach(
    p: Builder,
    statements: str,
    writes: Mapping[str, str],
    /,
    sums: Sequence[str] = (),
    skip: Uniform | None = None,
    precise: Collection[str] = (),
    **values: Any,
) -> Ref | None:
    """Unless `skip` holds, runs `statements` and sets each list in `writes` to its expression.

    A value is a list of tensors, a number, a 0-d tensor, or a vector with an entry for each
    position of the lists. None and bools are compiled in. Arithmetic is in float32 unless a tensor
    is float64, or a number is named in `precise`. `promoted(x)` is a value rounded to the dtype of
    the first list's tensor. Returns the `sums` of each position, a row each.
    """
    statics, dynamic = split_statics(values)
    written = [name for name in writes if name in dynamic]
    expressions = "".join(f"({text}), " for text in (*sums, *map(writes.get, written)))
    text = f"{statements.strip()}\n{expressions}"
    typed, probe = tuple((name, dtypes.float32) for name in dynamic), ("promoted", "float32")
    read = _read(formula.read(text, typed, dtypes.float32, (*statics, probe)), dynamic)
    used = {n: v for n, v in dynamic.items() if n in read or n in written}
    lists = {n: v for n, v in used.items() if type(v) is list}
    count = len(next(iter(lists.values())))
    totals = p.zeros((count, len(sums)), widest(*lists.values())) if sums else None
    job = _Job(
        text,
        statics,
        lists,
        {name: len(sums) + k for k, name in enumerate(written)},
        {n: v for n, v in used.items() if n not in lists},
        precise,
        skip or 0,
        totals,
    )
    if p.on_host:
        p.callback(lambda frame: _run_on_host(job, count, frame))
    else:
        _plan_kernels(p, job, count)
    return totals


def widest(*lists: Collection[Spec]) -> DType:
    double = any(ref.dtype is dtypes.float64 for refs in lists for ref in refs)
    return dtypes.float64 if double else dtypes.float32


def _run_on_host(job: _Job, count: int, frame: Frame) -> None:
    if frame.value(job.skip):
        return
    uniforms = {name: frame.value(value) for name, value in job.uniforms.items()}
    for i in range(count):
        member = job.member(i)
        compute = widest(member.values())
        arrays = {name: np.array(cast(frame.value(ref), compute)) for name, ref in member.items()}
        for name, value in uniforms.items():
            arrays[name] = cast(value[i] if np.ndim(value) else value, job.seen_as(name, compute))
        results = to_numpy.evaluate(job.formula(member), [*arrays.values()])
        for name, k in job.results.items():
            np.copyto(frame.value(member[name]), cast(results[k], member[name].dtype))
        for k in range(job.sums):
            frame.value(job.totals)[i, k] = np.sum(results[k], dtype=np.float64)


def _plan_kernels(p: Builder, job: _Job, count: int) -> None:
    groups: dict[tuple[DType, ...], list[tuple[int, list[Ref]]]] = defaultdict(list)
    detours = []
    for i in range(count):
        member = job.member(i)
        first = next(iter(member.values()))
        strides = first.like().strides
        for name, ref in member.items():
            if not ref.has_strides(strides):
                member[name] = p.copy(p.empty(ref.shape, ref.dtype, strides), ref)
                detours += [(ref, member[name])] * (name in job.results)
        if first.size:
            refs = list(member.values())
            groups[tuple(ref.dtype for ref in refs)].append((i, refs))
    member_bytes = 8 * len(job.lists) + 16
    capacity = (_ARGUMENT_BYTES - _UNIFORM_BYTES * (len(job.uniforms) + 2)) // member_bytes
    for members in groups.values():
        for start in range(0, len(members), capacity):
            _launch(p, job, members[start : start + capacity], capacity)
    for target, source in detours:
        p.copy(target, source)


def _launch(p: Builder, job: _Job, members: list[tuple[int, list[Ref]]], capacity: int) -> None:
    typical = dict(zip(job.lists, members[0][1]))
    compute, results = widest(typical.values()), job.formula(typical)
    names = _read(results, typical)
    vec = VECTOR_BYTES // max(ref.dtype.itemsize for ref in typical.values())
    read = sum(ref.dtype.itemsize for name, ref in typical.items() if name in names)
    unroll = min(ceil_div(_BYTES_IN_FLIGHT, vec * read), 4)
    if all(refs[0].size == 1 for _, refs in members):
        vec = unroll = 1  # counters, whose formulas are slow to compile
    *firsts, blocks = accumulate(
        (ceil_div(refs[0].size, _THREADS * vec * unroll) for _, refs in members), initial=0
    )

    entries = []
    for (position, refs), first in zip(members, firsts):
        aligned = all(ref.align >= vec * ref.dtype.itemsize for ref in refs)
        entries.append(struct(*refs, refs[0].size, i32(first, position - (aligned << 31))))
    unused = Packed(bytes(len(entries[0].data) * (capacity - len(entries))), 8)
    roster = struct(*entries, unused, i32(len(entries)))
    roster_type = f"Roster<{len(typical)}, {capacity}>"

    lists = ", ".join(
        f"List<{ref.dtype.ctype}, {slot}, {int(name in names)}, {job.results.get(name, -1)}>"
        for slot, (name, ref) in enumerate(typical.items())
    )
    uniforms = [
        uniform(job.skip, dtypes.bool_),
        *(uniform(value, job.seen_as(name, compute)) for name, value in job.uniforms.items()),
    ]
    apply = to_cuda.function("apply", to_cuda.operands(len(typical) + len(job.uniforms)), results)
    kernel = Kernel(
        _SOURCE,
        f"for_each<Update<Formula, {compute.ctype}, {job.sums}, {lists}>, {vec}, {unroll}, "
        f"{roster_type}, {', '.join(ctype for ctype, _ in uniforms)}>",
        to_cuda.struct([apply], results),
    )
    partials = job.totals and p.empty((blocks, job.sums), compute)
    p.launch(kernel, blocks, _THREADS, roster, partials, *(argument for _, argument in uniforms))
    if job.totals:
        name = f"add_partials<{compute.ctype}, {job.totals.dtype.ctype}, {roster_type}>"
        grid = len(members), job.sums
        p.launch(Kernel(_SOURCE, name), grid, _THREADS, roster, i32(blocks), partials, job.totals)
