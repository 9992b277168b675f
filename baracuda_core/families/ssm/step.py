"""One token of either scan on a GPU."""

from collections.abc import Mapping, Sequence
from math import inf

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float64
from baracuda_core.base.geometry import Shape, ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.ssm.operands import instance, strided
from baracuda_core.families.ssm.states import States

_THREADS = 256
_MAX_LANES = 8  # with full packs, they move a whole 128-byte line


def step(
    p: Builder,
    rows: Shape,
    operands: Mapping[str, Ref | None],
    softplus: bool,
    carry: States,
    output: Ref,
    limit: Sequence[float] = (-inf, inf),
) -> None:
    """`rows` is (batch, groups, heads in a group, columns). Operands are named as in step.cu, and
    broadcast to `rows`; A, B and C have the state's axis too."""
    dt, B, wide = operands["dt"], operands["B"], output.dtype.wide
    assert dt and B
    states = B.shape[-1]

    def spread(name: str) -> Packed:
        shape, ref = (*rows, states) if name in ("A", "B", "C") else rows, operands.get(name)
        ref = ref and (ref.to(wide) if name in ("A", "D", "bias") else ref).broadcast_to(shape)
        return strided(ref, len(shape))

    def by_row(ref: Ref) -> Ref:
        """Only splits an axis, so it is a view."""
        return ref.reshape(ref.shape[0], *rows[1:], states)

    stored = carry.after.dtype if carry.after else wide
    before = carry.before and by_row(carry.before.to(stored))
    after, vec = carry.after and by_row(carry.after), VECTOR_BYTES // stored.itemsize
    vec = layout.aligned_width(
        vec, states, *(layout.pack_along(x, 4, vec) for x in (before, after) if x)
    )
    lanes, index = min(next_power_of_two(states // vec or 1), _MAX_LANES), layout.index_type(rows)
    p.launch(
        instance("step", "state_step", output.dtype, dt.dtype, stored, index, vec),
        ceil_div(output.size * lanes, _THREADS),
        _THREADS,
        struct(
            *(layout.shape_argument(index, rows[::-1]), states, lanes),
            *map(spread, ("x", "z", "dt", "bias", "D", "A", "B", "C")),
            *(number(bound, float64) for bound in limit),
            *(strided(before, 5), strided(after, 5), carry.slots(p), output, softplus),
        ),
    )
