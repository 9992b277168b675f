"""ssd_chunk_scan, of Mamba-2, and its backward pass, as sweeps of linear attention."""

from collections.abc import Mapping
from math import inf, log
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float32, float64
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.ssm.linear_attention import STEPS, Sweeps
from baracuda_core.families.ssm.operands import check_floats, check_groups
from baracuda_core.families.ssm.states import States
from baracuda_core.families.ssm.step import step
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce
from baracuda_core.schedules.scan import scan
from baracuda_core.schedules.scanners import AFFINE

_TENSORS = "x", "dt", "A", "B", "C", "D", "dt_bias", "initial_state"
_BLOCKS_PER_SM = 6  # that segments aim for: a few waves
_SHORTEST_SEGMENT = 4 * STEPS
_UNLIMITED = "raw = dt + (0 if bias is None else bias); free = softplus(raw) if soft else raw;"


def infer(x: Spec, B: Spec, D: Spec | None, return_state: bool, arguments: dict[str, Any]) -> Any:
    checks.axes("batch, length, heads, head size", x=x)
    checks.axes("batch, length, groups, states", B=B)
    (batch, length, heads, size), (groups, states) = x.shape, B.shape[2:]
    check_groups(groups, heads, "heads")
    mixing, state = (batch, length, groups, states), (batch, heads, size, states)
    check_floats(arguments, dt=x.shape[:3], A=(heads,), B=mixing, C=mixing, dt_bias=(heads,))
    check_floats(arguments, D=(heads, size) if D and D.ndim == 2 else (heads,), initial_state=state)
    checks.dtype(x.dtype, B=B, C=arguments["C"])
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
    step(p, rows, operands, arguments["dt_softplus"], States(before, state), output, limit)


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
    the sum of C . dC - v . dv from that step to its segment's end, plus state . d_state there.

    A magnifies what rounding leaves of that sum. So a step's term in its own output, which does not
    decay and would only cancel, is added apart; and the sum is cut where a decay is below eps^2.
    """
    d_x, d_dt, d_A, d_B, d_C, d_D, d_bias, d_initial = outputs
    # That sum mostly cancels, so the sweeps carry twice the bits of x: halves as residuals.
    if x.dtype is float32:
        grad, x, B, C = (ref.to(float64) for ref in (grad, x, B, C))
        arguments = {**arguments, "x": x}
    (batch, length, heads, _), (groups, depth), wide = x.shape, B.shape[2:], x.dtype.wide
    sweeps = _sweeps(p, arguments, _SHORTEST_SEGMENT, True)._replace(strict=True)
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

    g_x = summed("g * x", (3,), dt.shape, g=grad, x=x)
    C_B = summed("C * B", (3,), (batch, length, groups, 1), C=C, B=B)
    d_v, of_head = p.empty(x.shape, wide), p.empty((*dt.shape, depth), wide)
    by_head: dict[str, Any] = {"dt": grouped(dt.unsqueeze(3))}
    sweeps.run(B, C, grad, d_ends, d_v, reverse=True)
    skip = _skip(x, D)
    elementwise(
        p,
        "dt * (d_v + C_B * g) + (0 if D is None else D * g)",
        grouped(d_x),
        d_v=grouped(d_v),
        C_B=C_B.unsqueeze(4),
        D=skip and skip.reshape(groups, heads // groups, x.shape[3]),
        g=grouped(grad),
        **by_head,
    )
    direct = summed("x * d_v", (3,), dt.shape, x=x, d_v=d_v)
    by_head.update(d=grouped(of_head), g_x=grouped(g_x.unsqueeze(3)))
    sweeps.run(x, grad, C, d_ends.mT, of_head, reverse=True)
    reduce(p, SUM, "dt * (d + g_x * C)", [3], d_B, C=C.unsqueeze(3), **by_head)
    sweeps.run(grad, x, B, states.mT, of_head)
    reduce(p, SUM, "d + dt * g_x * B", [3], d_C, B=B.unsqueeze(3), **by_head)
    read = summed("C * d", (4,), dt.shape, C=C.unsqueeze(3), d=grouped(of_head))

    both = p.zeros((2, batch, count, sweeps.segment, heads), wide)
    by_step = both.reshape(2, batch, count * sweeps.segment, heads).narrow(2, 0, length)
    (segments, cuts), (d_exponent, cut) = (
        [x.select(0, k) for k in (0, 1)] for x in (both, by_step)
    )
    formula = "cut = dt * A <= forgets; 0 if cut else read - dt * direct, cast(cut)"
    values: dict[str, Any] = {"direct": direct, "A": sweeps.A}
    elementwise(
        p, formula, [d_exponent, cut], read=read, dt=dt, forgets=2 * log(wide.eps), **values
    )
    carried = summed("s * d", (3, 4), ends.shape[:3], s=ends, d=d_ends).movedim(0, 1).unsqueeze(2)
    terms: dict[str, Any] = {"r": segments, "cut": cuts, "c": carried}
    scan(p, AFFINE, "1 - cut, r", 2, segments, "term + factor * c", reverse=True, **terms)

    reduce(p, SUM, "dt * d", (0, 1), d_A, dt=dt, d=d_exponent)
    formula = (
        f"{_UNLIMITED} slope = sigmoid(raw) if soft else 1;"
        "(direct + C_B * g_x + A * d) * slope if low <= free <= high else 0"
    )
    values.update(_step_operands(arguments), d=d_exponent, g_x=g_x)
    for name in "direct", "A", "dt", "bias", "d", "g_x":
        ref = values[name]
        values[name] = ref and ref.reshape(*ref.shape[:-1], groups, heads // groups)
    elementwise(p, formula, grouped(d_dt), wide, C_B=C_B, **values)
    reduce(p, SUM, "d", (0, 1), d_bias, d=d_dt)
    if D and D.ndim == 2:
        reduce(p, SUM, "g * x", (0, 1), d_D, g=grad, x=x)
    elif D:
        reduce(p, SUM, "g_x", (0, 1), d_D, g_x=g_x)
