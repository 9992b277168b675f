"""ssd_chunk_scan, of Mamba-2, and its backward pass."""

from collections.abc import Mapping
from math import inf
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.ssm import ssd_host as host
from baracuda_core.families.ssm.operands import check_floats, check_groups
from baracuda_core.families.ssm.sequences import Sequences, count_sequences
from baracuda_core.families.ssm.ssd_chunks import Chunks
from baracuda_core.families.ssm.ssd_host import Problem
from baracuda_core.families.ssm.states import States, carried, check_states, for_backward, pass_on
from baracuda_core.families.ssm.step import step

_TENSORS = Problem._fields[:-2]


def _state(arguments: Mapping[str, Any]) -> Spec:
    x, states = arguments["x"], arguments["B"].shape[3]
    return Spec((count_sequences(arguments, x.shape[0]), *x.shape[2:], states), x.dtype.wide)


def infer(x: Spec, B: Spec, D: Spec | None, return_state: bool, arguments: dict[str, Any]) -> Any:
    checks.axes("batch, length, heads, head size", x=x)
    checks.axes("batch, length, groups, states", B=B)
    (batch, length, heads, size), (groups, states) = x.shape, B.shape[2:]
    check_groups(groups, heads, "heads")
    mixing, state = (batch, length, groups, states), _state(arguments)
    check_floats(arguments, dt=x.shape[:3], A=(heads,), B=mixing, C=mixing, dt_bias=(heads,))
    check_floats(arguments, D=(heads, size) if D and D.ndim == 2 else (heads,))
    checks.dtype(x.dtype, B=B, C=arguments["C"])
    limit = arguments["dt_limit"] or (-inf, inf)
    require(len(limit) == 2 and limit[0] <= limit[1], "'dt_limit' must be (least, greatest)")
    return Spec(x.shape, x.dtype), state if return_state else None, check_states(arguments, state)


def _problem(arguments: Mapping[str, Any], initial_state: Ref | None) -> Problem:
    x, dt, A, B, C, D, bias = (arguments[name] for name in _TENSORS[:-1])
    A, D, bias = (ref and ref.to(x.dtype.wide) for ref in (A, D, bias))
    D = D and (D if D.ndim == 2 else D.unsqueeze(1)).broadcast_to(x.shape[2:])
    limit = arguments["dt_limit"] or (-inf, inf)
    return Problem(x, dt, A, B, C, D, bias, initial_state, arguments["dt_softplus"], limit)


def _plan_step(p: Builder, s: Problem, output: Ref, carry: States) -> None:
    (batch, _, heads, size), (groups, states) = output.shape, s.B.shape[2:]
    rows = batch, groups, heads // groups, size
    operands = {
        "x": s.x.reshape(*rows),
        "dt": s.dt.reshape(*rows[:3], 1),
        "bias": s.dt_bias and s.dt_bias.reshape(*rows[1:3], 1),
        "D": s.D and s.D.reshape(*rows[1:]),
        "A": s.A.reshape(*rows[1:3], 1, 1),
        "B": s.B.reshape(batch, groups, 1, 1, states),
        "C": s.C.reshape(batch, groups, 1, 1, states),
    }
    step(p, rows, operands, s.dt_softplus, carry, output, s.dt_limit)


def plan(
    p: Builder,
    cu_seqlens: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    state: Ref | None,
    entering: Ref | None,
) -> None:
    sequences = Sequences.of(p, cu_seqlens, *output.shape[:2])
    single = sequences.length == 1 and not (p.on_host or cu_seqlens)
    with carried(
        p, arguments, sequences, _state(arguments), output, state, entering, single
    ) as carry:
        s = _problem(arguments, carry.before)
        if not (output.size and sequences.number):
            pass_on(p, carry.before, carry.after)
        elif single:
            _plan_step(p, s, output, carry)
        elif p.on_host:
            p.host(host.forward, tuple(s), sequences.offsets, output, carry.after)
        else:
            Chunks(p, s, sequences).forward(output, carry.after)


def gradient(
    ops: Ops,
    grad: Value,
    grad_state: Value | None,
    entering: Value | None,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    given = for_backward(arguments, entering, *Problem._fields)
    names = [name for name in _TENSORS if name == "dt_bias" or given[name] is not None]
    found = ops.ssd_chunk_scan_backward(grad, grad_state, *given.values())
    return dict(zip(names, found, strict=True))


def infer_backward(
    x: Spec, dt: Spec, B: Spec, D: Spec | None, arguments: dict[str, Any]
) -> list[Spec | None]:
    d_x, d_dt, d_mixing = (Spec(given.shape, given.dtype) for given in (x, dt, B))
    by_head, d_D = Spec(x.shape[2:3], x.dtype.wide), D and Spec(D.shape, x.dtype.wide)
    d_initial = arguments["initial_state"] and _state(arguments)
    return [d_x, d_dt, by_head, d_mixing, d_mixing, d_D, by_head, d_initial]


def plan_backward(
    p: Builder, grad: Ref, grad_state: Ref | None, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    s = _problem(arguments, arguments["initial_state"])
    sequences = Sequences.of(p, arguments["cu_seqlens"], *grad.shape[:2])
    d_x, d_dt, d_A, d_B, d_C, d_D, d_bias, d_initial = outputs
    if not (grad.size and sequences.number):
        for ref in filter(None, outputs):
            p.clear(ref)
        pass_on(p, grad_state, d_initial)
    elif p.on_host:
        for ref in filter(None, (d_A, d_D, d_bias)):
            p.clear(ref)
        p.host(host.backward, tuple(s), sequences.offsets, grad, grad_state, outputs)
    else:
        Chunks(p, s, sequences).backward(grad, grad_state, outputs)
    sequences.clear_margins(p, 1, d_x, d_dt, d_B, d_C)
