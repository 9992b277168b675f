"""Where a recurrence's states come from and go to: its arguments and results, or a pool.

An op with a pool saves `entering`, the states that it found there, for its backward pass.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import int64
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.ssm.operands import check_floats, instance, strided
from baracuda_core.families.ssm.sequences import Sequences
from baracuda_core.ir.functions import Array
from baracuda_core.schedules.formulas import elementwise

_THREADS = 256
_PADDING = -1


def check_states(arguments: Mapping[str, Any], state: Spec) -> Spec | None:
    """`state` is [sequences, ...]. Gives the spec of `entering`."""
    pool, indices = arguments["state_pool"], arguments["state_indices"]
    check_floats(arguments, initial_state=state.shape)
    require((pool is None) == (indices is None), "pass 'state_pool' and 'state_indices' together")
    if pool is None:
        return None
    require(arguments["initial_state"] is None, "pass 'initial_state' or 'state_pool', not both")
    checks.shape(("slots", *state.shape[1:]), state_pool=pool)
    checks.kind("float", state_pool=pool)
    checks.indices(state_indices=indices)
    checks.shape(state.shape[:1], state_indices=indices)
    return state


class States(NamedTuple):
    """Tensors [sequence, ...] or, with `indices`, one pool [slot, ...] twice. None is zeros."""

    before: Ref | None
    after: Ref | None
    indices: Ref | None = None

    def slots(self, p: Builder) -> Packed:
        """The kernel argument Slots."""
        indices, fault = self.indices, p.raising(p.bad_index("state_indices"))
        if not indices or not self.after:
            return struct(None, 0, 0, fault, False)
        stride, count = indices.strides[0], self.after.shape[0]
        return struct(indices, stride, count, fault, indices.dtype is int64)


@contextmanager
def carried(
    p: Builder,
    arguments: Mapping[str, Any],
    sequences: Sequences,
    spec: Spec,
    output: Ref,
    state: Ref | None,
    entering: Ref | None,
    direct: bool = False,
) -> Iterator[States]:
    """The states for the steps planned within. `output`, which is [batch, length, ...], `state`
    and `entering` are the op's results. What no sequence writes of the first two is filled after.

    A pool is gathered before those steps and scattered after them, in the dtype of `spec`. It is
    handed over as it is only if they are `direct`: one kernel, which takes `slots`.
    """
    pool, indices = arguments["state_pool"], arguments["state_indices"]
    if pool is None:
        yield States(arguments["initial_state"], state)
    elif direct and not (p.on_host or state or entering):
        yield States(pool, pool, indices)
    else:
        before, after = (ref or p.empty(spec.shape, spec.dtype) for ref in (entering, state))
        _move(p, "gather", States(pool, pool, indices), before)
        yield States(before, after)
        _move(p, "scatter", States(pool, pool, indices), after)
    sequences.clear_margins(p, 1, output)
    sequences.poison_if_bad(p, state)


def _move(p: Builder, way: str, pooled: States, dense: Ref) -> None:
    pool = pooled.after
    assert pool
    if p.on_host:
        move = _gather_on_host if way == "gather" else _scatter_on_host
        p.host(move, pool, pooled.indices, p.bad_index("state_indices"), dense)
        return
    index = layout.index_type(dense.shape)
    p.launch(
        instance("sequences", f"{way}_states", pool.dtype, dense.dtype, index, dense.ndim),
        ceil_div(dense.size, _THREADS),
        _THREADS,
        *(layout.shape_argument(index, dense.shape[::-1]), pooled.slots(p)),
        *(strided(pool.permute(*reversed(range(pool.ndim))), pool.ndim), dense),
    )


def _gather_on_host(pool: Array, indices: Array, fault: tuple[Any, str], dense: Array) -> None:
    checks.host_indices(indices, len(pool), Fault(*fault), _PADDING)
    dense[...] = 0
    dense[indices != _PADDING] = pool[indices[indices != _PADDING]]


def _scatter_on_host(pool: Array, indices: Array, _: object, dense: Array) -> None:
    kept = np.flatnonzero(indices != _PADDING)
    pool[indices[kept]] = dense[kept].astype(pool.dtype)


def pass_on(p: Builder, before: Ref | None, after: Ref | None) -> None:
    """What no steps make of states, or of their gradients."""
    elementwise(p, "0 if given is None else given", [after], given=before)


def for_backward(arguments: Mapping[str, Any], entering: Any, *names: str) -> dict[str, Any]:
    """The arguments of these `names`, then `cu_seqlens`. States that came from a pool are the
    `initial_state`."""
    given = {name: arguments[name] for name in (*names, "cu_seqlens")}
    return given if entering is None else given | {"initial_state": entering}
