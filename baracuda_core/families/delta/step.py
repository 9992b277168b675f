"""One token of the gated delta rule on a GPU."""

from math import prod

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import i32, number, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES
from baracuda_core.families.delta.problem import Problem, depth_of
from baracuda_core.families.ssm.operands import strided
from baracuda_core.families.ssm.states import States

_THREADS, _ACROSS = 128, 8  # kStepThreads and kAcross


def step(p: Builder, s: Problem, carry: States, output: Ref) -> None:
    (batch, _, heads, size), dtype = output.shape, output.dtype
    stored = carry.after.dtype if carry.after else dtype.wide
    before, vec = carry.before and carry.before.to(stored), VECTOR_BYTES // dtype.wide.itemsize
    vec = layout.aligned_width(
        vec, size, *(layout.pack_along(x, 3, vec) for x in (before, carry.after) if x)
    )
    g = (s.g if s.per_channel else s.g.unsqueeze(3)).broadcast_to((batch, 1, heads, s.k.shape[3]))
    blocks = ceil_div(size, _ACROSS * vec), s.sharing, s.k.shape[2], batch
    types = ", ".join(each.ctype for each in (dtype, g.dtype, s.beta.dtype, stored))
    p.launch(
        Kernel("delta/step.cu", f"delta::step<{types}, {depth_of(s.k)}, {vec}>"),
        prod(blocks),
        _THREADS,
        struct(
            *(layout.shape_argument("i32", blocks), i32(s.k.shape[3], size)),
            *(number(s.scale, dtype), s.normalises),
            *(strided(x.squeeze(1), x.ndim - 1) for x in (s.q, s.k, s.v, g, s.beta)),
            *(carry.slots(p), strided(before, 4), strided(carry.after, 4), output),
        ),
    )
