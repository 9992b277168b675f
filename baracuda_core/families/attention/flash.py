"""Plans a Problem: by the schedules of attention on a GPU, and in NumPy on the host."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.backends.arguments import i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.attention import host
from baracuda_core.families.attention.lowering import Lowering
from baracuda_core.families.attention.problem import UNBOUNDED, Faults, Problem
from baracuda_core.schedules.alignment import has_whole_packs, in_whole_packs, padded_shape
from baracuda_core.schedules.attention import hopper, portable
from baracuda_core.schedules.attention.mods import Mods
from baracuda_core.schedules.attention.problem import Attention, Results, Side, Upstream, rows
from baracuda_core.schedules.formulas import elementwise

_MAX_HEAD_SIZE = 512
_THREADS, _CHECKED_TILE = 128, (128, 128)
_INT32 = 2**31 - 1
_NO_BOUND = 2**29  # sums of a few such, and of lengths, fit in 32 bits


def _in_32_bits(p: Builder, indices: Ref) -> Ref:
    """Saturated, so that a bad index stays one."""
    if indices.dtype is dtypes.int32:
        return p.dense(indices)
    narrow = p.empty(indices.shape, dtypes.int32)
    elementwise(
        p, "minimum(maximum(x, -most), most)", narrow, indices.dtype, x=indices, most=_INT32
    )
    return narrow


def _by_heads(problem: Problem, ref: Any) -> Any:
    """A tensor of the queries' layout, or None, as [batch, heads, rows, ...]."""
    return ref.permute(1, 0, *range(2, ref.ndim)).unsqueeze(0) if ref and problem.packed else ref


def _attention(p: Builder, problem: Problem, mods: Mods) -> Attention:
    options, pack = problem.options, VECTOR_BYTES // problem.query.dtype.itemsize
    qk_size, v_size = (ceil_div(x.shape[-1], pack) * pack for x in (problem.query, problem.value))
    if max(qk_size, v_size) > _MAX_HEAD_SIZE:
        raise Refused(f"its heads are at most {_MAX_HEAD_SIZE} wide")
    if max(mods.shape[2:]) > _NO_BOUND:
        raise Refused(f"its sequences are at most {_NO_BOUND} long")
    q, k, v = (in_whole_packs(p, ref) for ref in problem[:3])
    indices = problem.query_offsets, problem.key_offsets, problem.key_lengths, problem.page_table
    offsets, key_offsets, lengths, table = (ref and _in_32_bits(p, ref) for ref in indices)
    k, v = (x.permute(0, 2, 1, 3) if table else _by_heads(problem, x) for x in (k, v))
    queries, keys = mods.shape[2:]
    if (sinks := problem.sinks) and sinks.dtype is not q.dtype.wide:
        sinks = p.copy(p.empty(sinks.shape, q.dtype.wide), sinks)
    left, right = (
        _NO_BOUND if n == UNBOUNDED else min(n, _NO_BOUND) for n in (options.left, options.right)
    )
    return Attention(
        *(_by_heads(problem, q), k, v, (qk_size, v_size), problem.batch),
        Side(queries, min(queries, options.max_queries or queries), offsets),
        Side(keys, min(keys, options.max_keys or keys), None if table else key_offsets, lengths),
        (left, right),
        options.from_end,
        problem.scale,
        mods,
        options.drop_rate,
        problem.generator,
        sinks and sinks.broadcast_to((problem.batch, problem.heads)),
        1.0 if problem.v_scale is None else problem.v_scale,
        table,
    )


def _check_sequences(p: Builder, a: Attention, results: Results) -> None:
    bound, faults = a.bound(p), struct(*map(p.raising, Faults.of(p)))
    p.launch(
        bound.kernel("sequences", "check_sequences"),
        a.batch,
        _THREADS,
        *(bound.argument, i32(a.queries.longest), i32(a.keys.longest), faults),
        *map(rows, results[:2]),
    )


def _writable(p: Builder, ref: Ref, a: Attention, side: Side) -> Ref:
    """Rows that belong to no sequence are left zero."""
    target = ref if has_whole_packs(ref) else p.empty(padded_shape(ref), ref.dtype)
    return a.cleared_outside(p, target, side)


def _deliver(p: Builder, ref: Ref, target: Ref) -> None:
    if target is not ref:
        p.copy(ref, target.narrow(-1, 0, ref.shape[-1]))


def _on_host(p: Builder, function: Any, problem: Problem, mods: Mods, *refs: Any) -> None:
    faults = Faults.of(p)

    def run(frame: Frame) -> None:
        arrays = Problem(*map(frame.value, problem))
        function(arrays, host.HostMods(mods, frame), faults, *frame.value(refs))

    p.callback(run)


def forward(
    p: Builder,
    problem: Problem,
    output: Ref,
    lse: Ref | None,
    mass: Ref | None = None,
    needed: Ref | None = None,
) -> None:
    if problem.packed and lse:
        p.clear(lse)
    lowering = Lowering(p, problem)
    problem, mods = problem._replace(options=lowering.options), lowering.mods
    if p.on_host:
        _on_host(p, host.forward, problem, mods, p.clear(output), lse, mass)
        return
    a = _attention(p, problem, mods)
    target = _writable(p, output, a, a.queries)
    if mods.checks:
        a._replace(mods=mods.checking()).coverage(p, _CHECKED_TILE)
    results = Results(*(_by_heads(problem, ref) for ref in (target, lse, mass)))
    (hopper if hopper.serves(p, a) and not needed else portable).forward(p, a, results, needed)
    if problem.packed or problem.key_lengths:
        _check_sequences(p, a, results)
    _deliver(p, output, target)


def _backward_on_gpu(
    p: Builder,
    problem: Problem,
    mods: Mods,
    up: Upstream,
    grads: Sequence[Ref],
    ordered: bool,
    needed: Ref | None,
) -> None:
    a = _attention(p, problem, mods)
    targets = [_writable(p, ref, a, side) for ref, side in zip(grads, (a.queries, a.keys, a.keys))]
    up = up._replace(grad=in_whole_packs(p, up.grad), output=in_whole_packs(p, up.output))
    up = Upstream(*(_by_heads(problem, ref) for ref in up))
    by_heads = [_by_heads(problem, ref) for ref in targets]
    if hopper.serves(p, a) and not needed:
        hopper.backward(p, a, up, by_heads, ordered)
    else:
        portable.backward(p, a, up, by_heads, needed)
    for ref, target in zip(grads, targets):
        _deliver(p, ref, target)


def backward(
    p: Builder,
    problem: Problem,
    up: Upstream,
    grads: Sequence[Any],
    ordered: bool = True,
    needed: Ref | None = None,
) -> None:
    """`grads` are for the queries, the keys, the values and, unless None, `problem.sides`. If
    `ordered`, every sum has a fixed order."""
    if not up.grad.size:
        for ref in filter(None, grads):
            p.clear(ref)
        return
    lowering = Lowering(p, problem)
    sums = [
        x and (x if x.dtype is x.dtype.wide else p.empty(x.shape, x.dtype.wide)) for x in grads[3:]
    ]
    lowering.differentiate([x and p.clear(x) for x in sums], ordered)
    problem = problem._replace(options=lowering.options)
    if p.on_host:
        given = tuple(up), up.deltas(p), [*map(p.clear, grads[:3])]
        _on_host(p, host.backward, problem, lowering.mods, *given)
    else:
        _backward_on_gpu(p, problem, lowering.mods, up, grads[:3], ordered, needed)
    lowering.collect()
    for ref, wide in zip(grads[3:], sums):
        if ref is not wide:
            p.copy(ref, wide)
