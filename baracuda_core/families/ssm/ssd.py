"""ssd_chunk_scan, of Mamba-2, and its backward pass, as sweeps of linear attention."""

from collections.abc import Mapping
from math import inf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.dtypes import float32, float64
from baracuda_core.errors import require
from baracuda_core.families.map import elementwise
from baracuda_core.families.reduce import SUM, reduce
from baracuda_core.families.scan import RUNNING_SUM, scan
from baracuda_core.families.ssm.linear_attention import STEPS, Sweeps
from baracuda_core.families.ssm.operands import (
    check_groups,
    check_rank,
    check_same_dtype,
    check_shapes,
)
from baracuda_core.families.ssm.step import step
from baracuda_core.geometry import Shape, ceil_div
from baracuda_core.spec import Spec
from baracuda_core.value import Ops, Value

_TENSORS = "x", "dt", "A", "B", "C", "D", "dt_bias", "initial_state"
_BLOCKS_PER_SM = 6  # that segments aim for: a few waves
_SHORTEST_SEGMENT = 4 * STEPS
_UNLIMITED = "raw = dt + (0 if bias is None else bias); free = softplus(raw) if soft else raw;"


def infer(x: Spec, B: Spec, D: Spec | None, return_state: bool, arguments: dict[str, Any]) -> Any:
    check_rank("x", x, "batch, length, heads, head size")
    check_rank("B", B, "batch, length, groups, states")
    (batch, length, heads, size), (groups, states) = x.shape, B.shape[2:]
    check_groups(groups, heads, "heads")
    mixing, state = (batch, length, groups, states), (batch, heads, size, states)
    check_shapes(arguments, dt=x.shape[:3], A=(heads,), B=mixing, C=mixing, dt_bias=(heads,))
    check_shapes(arguments, D=(heads, size) if D and D.ndim == 2 else (heads,), initial_state=state)
    check_same_dtype(arguments, "x", "B", "C")
    limit = arguments["dt_limit"] or (-inf, inf)
    require(len(limit) == 2 and limit[0] <= limit[1], "'dt_limit' must be (least, greatest)")
    return Spec(x.shape, x.dtype), Spec(state, x.dtype.wide) if return_state else None


def _step_operands(arguments: Mapping[str, Any]) -> dict[str, Any]:
    low, high = arguments["dt_limit"] or (-inf, inf)
    given = arguments["dt"], arguments["dt_bias"], arguments["dt_softplus"], low, high
    return dict(zip(("dt", "bias", "soft", "low", "high"), given))


def _sweeps(p: Builder, arguments: Mapping[str, Any], segment: int, precise: bool) -> Sweeps:
    wide = arguments["x"].dtype.wide
    steps = p.empty(arguments["dt"].shape, wide)
    formula = f"{_UNLIMITED} minimum(maximum(free, low), high)"
    elementwise(p, formula, steps, wide, **_step_operands(arguments))
    return Sweeps(p, steps, arguments["A"].to(wide), segment, precise)


def _skip(x: Ref, D: Ref | None) -> Ref | None:
    if D is None:
        return None
    return (D if D.ndim == 2 else D.unsqueeze(1)).to(x.dtype.wide).broadcast_to(x.shape[2:])


def _plan_step(p: Builder, arguments: Mapping[str, Any], output: Ref, state: Ref | None) -> None:
    (batch, _, heads, size), (groups, states) = output.shape, arguments["B"].shape[2:]
    x, dt, A, B, C, D, bias, before = map(arguments.get, _TENSORS)
    rows = batch, groups, heads // groups, size

    def shaped(ref: Any, *shape: int) -> Any:
        return ref and ref.reshape(*shape)

    operands = {
        "x": shaped(x, *rows),
        "dt": shaped(dt, *rows[:3], 1),
        "bias": shaped(bias, *rows[1:3], 1),
        "D": shaped(D, *rows[1:3], -1),
        "A": shaped(A, *rows[1:3], 1, 1),
        "B": shaped(B, batch, groups, 1, 1, states),
        "C": shaped(C, batch, groups, 1, 1, states),
    }
    limit = arguments["dt_limit"] or (-inf, inf)
    step(p, rows, operands, arguments["dt_softplus"], before, state, output, limit)


def plan(
    p: Builder,
    x: Ref,
    B: Ref,
    C: Ref,
    initial_state: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    state: Ref | None,
) -> None:
    batch, length, heads, size = x.shape
    if length == 1 and not p.on_host:
        _plan_step(p, arguments, output, state)
        return
    blocks = batch * heads * ceil_div(size, STEPS)
    # Segments run at once, at the price of a first sweep that finds the states between them.
    busy = p.on_host or 2 * blocks >= p.gpu.processors * _BLOCKS_PER_SM
    wanted = 1 if busy else ceil_div(p.gpu.processors * _BLOCKS_PER_SM, blocks)
    segment = max(ceil_div(length, wanted * STEPS) * STEPS, _SHORTEST_SEGMENT)
    # A state that the caller keeps is not limited to the precision of x.
    sweeps, skip = _sweeps(p, arguments, segment, state is not None), _skip(x, arguments["D"])
    if sweeps.segments > 1:
        states = sweeps.boundaries(B, x, initial_state)
        sweeps._replace(precise=False).run(C, B, x, states, output, skip=skip)
        if state:
            p.copy(state, states.select(0, sweeps.segments))
    else:
        entering = initial_state and initial_state.to(x.dtype.wide).unsqueeze(0)
        sweeps.run(C, B, x, entering, output, skip=skip, leaving=state and state.unsqueeze(0))


def gradient(
    ops: Ops, grad: Value, grad_state: Value | None, arguments: dict[str, Any]
) -> dict[str, Value]:
    given = (arguments[name] for name in (*_TENSORS, "dt_softplus", "dt_limit"))
    names = [name for name in _TENSORS if name != "D" or arguments["D"] is not None]
    return dict(zip(names, ops.ssd_chunk_scan_backward(grad, grad_state, *given), strict=True))


def infer_backward(x: Spec, B: Spec, D: Spec | None) -> list[Spec | None]:
    (batch, length, heads, size), wide = x.shape, x.dtype.wide
    return [
        *(Spec(x.shape, x.dtype), Spec((batch, length, heads), wide), Spec((heads,), wide)),
        *(Spec(B.shape, x.dtype), Spec(B.shape, x.dtype), D and Spec(D.shape, wide)),
        *(Spec((heads,), wide), Spec((batch, heads, size, B.shape[3]), wide)),
    ]


def plan_backward(
    p: Builder,
    grad: Ref,
    grad_state: Ref | None,
    x: Ref,
    B: Ref,
    C: Ref,
    D: Ref | None,
    arguments: dict[str, Any],
    outputs: list[Any],
) -> None:
    """With v = dt * x, the gradients of C, v and B are each a sweep. That of a step's exponent is
    the sum of C . dC - v . dv from that step to its segment's end, plus state . d_state there."""
    d_x, d_dt, d_A, d_B, d_C, d_D, d_bias, d_initial = outputs
    # That sum mostly cancels, so the sweeps carry twice the bits of x: halves as residuals.
    if x.dtype is float32:
        grad, x, B, C = (ref.to(float64) for ref in (grad, x, B, C))
        arguments = {**arguments, "x": x}
    (batch, length, heads, _), (groups, depth), wide = x.shape, B.shape[2:], x.dtype.wide
    sweeps = _sweeps(p, arguments, _SHORTEST_SEGMENT, True)
    count, dt = sweeps.segments, sweeps.dt
    states = sweeps.boundaries(B, x, arguments["initial_state"])
    d_states = sweeps.boundaries(C, grad, grad_state, reverse=True)
    p.copy(d_initial, d_states.select(0, 0))
    ends, d_ends = states.narrow(0, 1, count), d_states.narrow(0, 1, count)

    def grouped(ref: Ref) -> Ref:
        return ref.reshape(batch, length, groups, heads // groups, *ref.shape[3:])

    def summed(term: str, dims: Shape, shape: Shape, **values: Any) -> Ref:
        reduce(p, SUM, term, dims, total := p.empty(shape, wide), **values)
        return total

    d_v, of_head = p.empty(x.shape, wide), p.empty((*dt.shape, depth), wide)
    sweeps.run(B, C, grad, d_ends, d_v, reverse=True)
    formula = "dt * d_v + (0 if D is None else D * g)"
    elementwise(p, formula, d_x, dt=dt.unsqueeze(3), d_v=d_v, D=_skip(x, D), g=grad)
    direct = summed("x * d_v", (3,), dt.shape, x=x, d_v=d_v)
    sweeps.run(x, grad, C, d_ends.mT, of_head, reverse=True)
    reduce(p, SUM, "dt * d", [3], d_B, dt=grouped(dt.unsqueeze(3)), d=grouped(of_head))
    sweeps.run(grad, x, B, states.mT, of_head)
    reduce(p, SUM, "d", [3], d_C, d=grouped(of_head))
    read = summed("C * d", (4,), dt.shape, C=C.unsqueeze(3), d=grouped(of_head))

    segments = p.zeros((batch, count, sweeps.segment, heads), wide)
    d_exponent = segments.reshape(batch, count * sweeps.segment, heads).narrow(1, 0, length)
    elementwise(p, "read - dt * direct", d_exponent, read=read, dt=dt, direct=direct)
    carried = summed("s * d", (3, 4), ends.shape[:3], s=ends, d=d_ends).movedim(0, 1).unsqueeze(2)
    scan(p, RUNNING_SUM, "r", 2, segments, "total + c", reverse=True, r=segments, c=carried)

    reduce(p, SUM, "dt * d", (0, 1), d_A, dt=dt, d=d_exponent)
    formula = (
        f"{_UNLIMITED} slope = sigmoid(raw) if soft else 1;"
        "(direct + A * d) * slope if low <= free <= high else 0"
    )
    values = {"direct": direct, "A": sweeps.A, "d": d_exponent, **_step_operands(arguments)}
    elementwise(p, formula, d_dt, wide, **values)
    reduce(p, SUM, "d", (0, 1), d_bias, d=d_dt)
    if D:
        reduce(p, SUM, "g * x", (0, 1) if D.ndim == 2 else (0, 1, 3), d_D, g=grad, x=x)
