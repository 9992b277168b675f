"""Plans the flash kernels of kernels_cu/attention/flash.cu, or their NumPy twins."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.backends.arguments import Packed, i32, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame, Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.geometry import ceil_div
from baracuda_core.families.attention import host
from baracuda_core.families.attention.flash_tilings import Tiling, Tilings
from baracuda_core.families.attention.problem import UNBOUNDED, Faults, Problem, Upstream
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.alignment import (
    has_whole_packs,
    in_whole_packs,
    padded_shape,
)
from baracuda_core.schedules.formulas import elementwise, reduce

_SOURCE = "attention/flash.cu"
_MAX_HEAD_SIZE = 256
_CHECKING_THREADS = 128
_INT32 = 2**31 - 1
_NO_BOUND = 2**29  # sums of a few such, and of lengths, fit in 32 bits


def _rows(ref: Ref | None, layout: str = "dense") -> Packed:
    """The kernel argument Rows<T>."""
    if ref is None:
        return struct(None, 0, 0, 0)
    first, second, third = (*ref.strides, 0, 0)[:3]
    orders = {
        "dense": (first, second, third),
        "packed": (0, second, first),
        "paged": (first, third, second),
    }
    return struct(ref, *orders[layout])


def _in_32_bits(p: Builder, indices: Ref) -> Ref:
    """Saturated, so that a bad index stays one."""
    if indices.dtype is dtypes.int32:
        return p.dense(indices)
    narrow = p.empty(indices.shape, dtypes.int32)
    elementwise(
        p, "minimum(maximum(x, -most), most)", narrow, indices.dtype, x=indices, most=_INT32
    )
    return narrow


class _Launcher:
    """With `needed`, a bool on the device, its kernels do their work only if that is set."""

    def __init__(self, p: Builder, problem: Problem, needed: Ref | None) -> None:
        q, k, v = problem[:3]
        if max(q.shape[-1], v.shape[-1]) > _MAX_HEAD_SIZE:
            raise Refused(f"its heads are at most {_MAX_HEAD_SIZE} wide")
        self.p, self.problem, self.needed = p, problem, needed
        self.layout = "packed" if problem.packed else "dense"
        self.key_layout = "paged" if problem.page_table else self.layout
        options, wide, mask = problem.options, q.dtype.wide, problem.mask
        q, k, v = (in_whole_packs(p, ref) for ref in (q, k, v))
        self.sizes = q.shape[-1], v.shape[-1]
        offsets, key_offsets, lengths, table = (
            ref and _in_32_bits(p, ref) for ref in problem[6:10]
        )
        query_rows, key_rows = (ref.shape[0 if problem.packed else 2] for ref in (q, k))
        pages, page_size = k.shape[:2] if table else (0, 1)
        key_rows = table.shape[1] * page_size if table else key_rows
        if max(query_rows, key_rows) > _NO_BOUND:
            raise Refused(f"its sequences are at most {_NO_BOUND} long")
        self.longest = [
            min(rows, bound or rows)
            for rows, bound in ((query_rows, options.max_queries), (key_rows, options.max_keys))
        ]
        mask = mask and mask.broadcast_to(problem.mask_shape())
        slopes = problem.slopes and problem.slopes.to(wide).broadcast_to(
            (problem.batch, problem.heads)
        )

        scale = problem.scale
        if scale <= 0:  # the kernel takes the greatest score before it scales
            flipped = p.empty(q.shape, q.dtype)
            elementwise(p, "sign * q", flipped, q=q, sign=-1 if scale else 0)
            q, scale = flipped, -scale or 1
        traits = [
            bool(options.tile),
            bool(table),
            bool(options.softcap),
            bool(slopes),
            bool(options.drop_rate),
        ]
        simple = not mask and not any(traits[2:])
        self.tilings = Tilings(p.gpu, q.dtype.itemsize, self.sizes, simple, bool(table))
        types = [q.dtype.ctype, mask.dtype.ctype if mask else "Nothing"]
        self.ctype = f"Attention<{', '.join([*types, *(str(t).lower() for t in traits)])}>"
        bounds = (
            _NO_BOUND if n == UNBOUNDED else min(n, _NO_BOUND)
            for n in (options.left, options.right)
        )
        self.argument = struct(
            *(_rows(q, self.layout), _rows(k, self.key_layout), _rows(v, self.key_layout)),
            struct(offsets, None, i32(query_rows)),
            struct(None if table else key_offsets, lengths, i32(key_rows)),
            i32(
                problem.heads,
                problem.heads // problem.key_heads,
                *self.sizes,
                *bounds,
                options.from_end,
            ),
            *(number(value, wide) for value in (scale, options.softcap, options.drop_rate)),
            *(_rows(mask), mask.strides[3] if mask else 0, i32(*options.tile or (1, 1))),
            *(_rows(slopes), problem.generator, _rows(table and table.unsqueeze(1))),
            i32(page_size, pages),
        )

    def launch(
        self,
        name: str,
        flags: Sequence[bool],
        tiles: Tiling,
        over_keys: bool,
        *arguments: Packed,
    ) -> None:
        problem = self.problem
        row_blocks = ceil_div(self.longest[over_keys], tiles.rows)
        parts = [
            self.ctype,
            f"Standby<{tiles.ctype}>" if self.needed else tiles.ctype,
            *(str(flag).lower() for flag in flags),
        ]
        grid = row_blocks * problem.batch * (problem.key_heads if over_keys else problem.heads)
        kernel = Kernel(_SOURCE, f"{name}<{', '.join(parts)}>")
        self.p.launch(
            kernel,
            min(grid, self.p.gpu.processors) if self.needed else grid,
            32 * tiles.warps,
            self.argument,
            struct(i32(row_blocks, grid), self.needed),
            *arguments,
            shared_bytes=tiles.shared_bytes,
        )

    def check_sequences(self, *results: Packed) -> None:
        kernel = Kernel("attention/sequences.cu", f"check_sequences<{self.ctype}>")
        limits = *map(i32, self.longest), struct(*map(self.p.raising, Faults.of(self.p)))
        blocks = self.problem.batch
        self.p.launch(kernel, blocks, _CHECKING_THREADS, self.argument, *limits, *results)


def _writable(p: Builder, ref: Ref, sparse: bool) -> Ref:
    """`sparse`: some rows belong to no sequence, and are left zero."""
    target = ref if has_whole_packs(ref) else p.empty(padded_shape(ref), ref.dtype)
    return p.clear(target) if sparse else target


def _deliver(p: Builder, ref: Ref, target: Ref) -> None:
    if target is not ref:
        p.copy(ref, target.narrow(-1, 0, ref.shape[-1]))


def _on_host(p: Builder, function: Any, problem: Problem, *refs: Any) -> None:
    faults = Faults.of(p)

    def run(frame: Frame) -> None:
        function(Problem(*map(frame.value, problem)), faults, *frame.value(refs))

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
    if p.on_host:
        _on_host(p, host.forward, problem, p.clear(output), lse, mass)
        return
    launcher = _Launcher(p, problem, needed)
    target = _writable(p, output, problem.packed)
    rows = [_rows(ref, launcher.layout) for ref in (target, lse, mass)]
    launcher.launch(
        "flash_forward", (), launcher.tilings.forward(launcher.longest[0]), False, *rows
    )
    if problem.packed or problem.key_lengths:
        launcher.check_sequences(*rows[:2])
    _deliver(p, output, target)


def _launch_backward(
    p: Builder, problem: Problem, up: Upstream, delta: Ref, grads: Sequence[Any], needed: Ref | None
) -> None:
    launcher, grad_scores = _Launcher(p, problem, needed), grads[3]
    layout, factors = launcher.layout, p.empty(delta.shape, delta.dtype)
    targets = [_writable(p, ref, problem.packed or bool(problem.key_lengths)) for ref in grads[:3]]
    dq, dk, dv, *sides = (_rows(ref, layout) for ref in (*targets, *grads[3:]))
    read = in_whole_packs(p, up.grad), up.output, up.lse, up.mass, delta, factors
    upstream = struct(*(_rows(ref, layout) for ref in read))
    tiling, wanted = launcher.tilings.queries(launcher.longest[0]), [*map(bool, grads[3:])]
    launcher.launch("flash_backward_queries", wanted, tiling, False, upstream, dq, *sides)
    tiling = launcher.tilings.keys(launcher.longest[1])
    for flags in [(True, True)] if max(launcher.sizes) <= 128 else [(True, False), (False, True)]:
        launcher.launch("flash_backward_keys", flags, tiling, True, upstream, dk, dv)
    if problem.scale <= 0:
        elementwise(p, "sign * dq", targets[0], dq=targets[0], sign=-1 if problem.scale else 0)
    if grad_scores:
        elementwise(p, "ds * factor", grad_scores, ds=grad_scores, factor=factors.unsqueeze(-1))
    for ref, target in zip(grads, targets):
        _deliver(p, ref, target)


def backward(
    p: Builder, problem: Problem, up: Upstream, grads: Sequence[Any], needed: Ref | None = None
) -> None:
    """`grads` are for the queries, the keys, the values and, unless None, the mask and slopes."""
    wide, (grad_mask, grad_slopes) = up.lse.dtype, grads[3:]
    if not up.grad.size:
        for ref in filter(None, grads):
            p.clear(ref)
        return
    delta = p.empty(up.lse.shape, wide)
    if not needed:
        reduce(p, SUM, "dy * y", [-1], delta, dy=up.grad, y=up.output)
    if up.grad_lse:
        elementwise(p, "delta - g", delta, delta=delta, g=up.grad_lse)
    of_scores = grad_mask and p.zeros(problem.mask_shape(), wide)
    of_queries = grad_slopes and p.empty(up.lse.shape, wide)
    if p.on_host:
        cleared = [*map(p.clear, grads[:3]), of_scores, of_queries]
        _on_host(p, host.backward, problem, tuple(up), delta, cleared)
    else:
        _launch_backward(p, problem, up, delta, [*grads[:3], of_scores, of_queries], needed)
    if grad_mask:
        p.copy(grad_mask, of_scores.sum_to(grad_mask.shape))
    if grad_slopes:
        p.copy(grad_slopes, of_queries.sum_to((*grad_slopes.shape, 1)).squeeze(-1))
