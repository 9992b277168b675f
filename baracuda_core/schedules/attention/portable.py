"""Plans the kernels of attention/portable.cu."""

from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.protocol import Refused
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.schedules.attention.problem import Attention, Bound, Results, Upstream, rows

_COLUMNS = 256  # of a result, which take 128 registers a thread


class _Tiling(NamedTuple):
    """The first parameters of portable.cu's Tiling, and then its shared memory."""

    warps: int
    warp_rows: int
    step: int
    qk: int
    v: int
    shared_bytes: int

    @property
    def rows(self) -> int:
        return self.warps * self.warp_rows


def _tiling(p: Builder, a: Attention, tall: bool, step: int, backward: bool) -> _Tiling:
    """The largest that fits. A block holds its own queries or keys, in the backward pass with their
    cotangents or values, and two stages of the other side's."""
    granule = 32 if max(a.sizes) <= _COLUMNS else _COLUMNS
    qk, v = (ceil_div(size, granule) * granule or granule for size in a.sizes)
    itemsize = a.q.dtype.itemsize
    on_tensor_cores = itemsize == 2
    # Two row tiles a warp halve its reads of shared memory, and take twice the registers.
    warp_rows = 32 if tall and on_tensor_cores and a.is_plain else 16
    pitches = [n * itemsize + VECTOR_BYTES for n in (qk, v if backward else min(v, _COLUMNS))]
    statistics = 3 * a.q.dtype.wide.itemsize  # a query's lse, delta and 1 / mass
    for warps in (4, 2, 1):
        steps = [n for n in (64, 32, 16) if n <= min(step, WARP * warps)]
        for tried in steps if on_tensor_cores else (16, 8):
            shared = warps * warp_rows * sum(pitches[: 1 + backward])
            shared += 2 * tried * (sum(pitches) + statistics)
            if shared <= p.gpu.shared_bytes:
                return _Tiling(warps, warp_rows, tried, qk, v, shared)
    raise Refused("its tiles do not fit in this GPU's shared memory")


def _launch(
    p: Builder,
    bound: Bound,
    template: tuple[str | bool, ...],
    tiling: _Tiling,
    extents: tuple[int, int, int],
    needed: Ref | None,
    *arguments: Packed,
) -> None:
    """`extents` are the rows of a head, the heads, and the first column of the results."""
    length, heads, first_column = extents
    row_blocks = ceil_div(length, tiling.rows)
    blocks, numbers = row_blocks * heads, (*tiling[:-1], _COLUMNS, int(bool(needed)))
    ctype = f"Tiling<{', '.join(map(str, numbers))}>"
    p.launch(
        bound.kernel("portable", str(template[0]), ctype, *template[1:]),
        min(blocks, p.gpu.processors) if needed else blocks,
        WARP * tiling.warps,
        bound.argument,
        struct(i32(row_blocks, blocks, first_column), needed),
        *arguments,
        shared_bytes=tiling.shared_bytes,
    )


def _parts(size: int) -> range:
    return range(0, size or 1, _COLUMNS)


def forward(p: Builder, a: Attention, results: Results, needed: Ref | None = None) -> None:
    """With `needed`, a bool on the device, the kernels do their work only if that is set."""
    widest, length = max(a.sizes), a.queries.longest
    tall = widest <= 128 and (length > 64 or p.prefer.batch_invariant)
    tiling = _tiling(p, a, tall, 64, False)
    # Wider heads take so long a step only if registers allow, and two blocks still fit on an SM.
    roomy = widest <= 128 and a.is_plain and 2 * tiling.shared_bytes <= p.gpu.shared_bytes
    if widest > 64 and not roomy:
        tiling = _tiling(p, a, tall, 32, False)
    bound = a.bound(p, a.coverage(p, (tiling.rows, tiling.step)))
    for first in _parts(a.sizes[1]):
        extents = length, a.batch * a.heads, first
        _launch(p, bound, ("flash_forward",), tiling, extents, needed, results.argument)


def backward(
    p: Builder, a: Attention, up: Upstream, grads: list[Ref], needed: Ref | None = None
) -> None:
    widest, (dq, dk, dv) = max(a.sizes), map(rows, grads)
    per_query = up.lse.shape, up.lse.dtype
    # A kernel that stands by finds its own deltas. No library takes a cotangent for the lse.
    delta, factors = p.empty(*per_query) if needed else up.deltas(p), p.empty(*per_query)
    upstream = struct(*map(rows, (up.grad, up.output, up.lse, up.mass, delta, factors)))

    tiling = _tiling(p, a, widest <= 128, 32, True)
    bound = a.bound(p, a.coverage(p, (tiling.rows, tiling.step)))
    for first in _parts(a.sizes[0]):
        extents = a.queries.longest, a.batch * a.heads, first
        _launch(p, bound, ("flash_backward_queries",), tiling, extents, needed, upstream, dq)

    tiling = _tiling(p, a, widest <= 64, 64 if 64 < widest <= 128 and a.is_plain else 32, True)
    coverage = a.coverage(p, (tiling.step, tiling.rows))
    for for_k, for_v in [(True, True)] if widest <= 128 else [(True, False), (False, True)]:
        for first in _parts(a.sizes[not for_k]):
            bound = a.bound(p, coverage, with_terms=for_k and not first)
            extents = a.keys.longest, a.batch * a.k.shape[1], first
            template = "flash_backward_keys", for_k, for_v
            _launch(p, bound, template, tiling, extents, needed, upstream, dk, dv)
