"""gated_delta_rule and its backward pass: checks, and the choice of a method."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.delta import host
from baracuda_core.families.delta.chunks import Chunked, saved_specs
from baracuda_core.families.delta.problem import Problem
from baracuda_core.families.delta.step import step
from baracuda_core.families.ssm.operands import check_floats
from baracuda_core.families.ssm.sequences import Sequences, count_sequences
from baracuda_core.families.ssm.states import carried, check_states, for_backward

_TENSORS = "q", "k", "v", "g", "beta", "initial_state"


def _state(k: Spec, v: Spec, arguments: dict[str, Any]) -> Spec:
    count = count_sequences(arguments, k.shape[0])
    return Spec((count, v.shape[2], k.shape[3], v.shape[3]), v.dtype.wide)


def infer(
    q: Spec, k: Spec, v: Spec, g: Spec, output_final_state: bool, arguments: dict[str, Any]
) -> list[Spec | None]:
    checks.axes("batch, length, heads, head size", q=q)
    checks.shape(q.shape, k=k)
    checks.shape((*q.shape[:2], "heads", "head size"), v=v)
    checks.dtype(q.dtype, k=k, v=v)
    require(q.shape[3] > 0 and v.shape[3] > 0, "a head's size must be at least 1")
    require(
        q.shape[2] > 0 and v.shape[2] % q.shape[2] == 0,
        f"'k' has {q.shape[2]} heads, which do not divide the {v.shape[2]} of 'v'",
    )
    checks.shape(v.shape[:3], (*v.shape[:3], q.shape[3]), g=g)
    check_floats(arguments, g=g.shape, beta=v.shape[:3])
    state = _state(k, v, arguments)
    saved = *saved_specs(k, v, arguments["cu_seqlens"]), check_states(arguments, state)
    return [Spec(v.shape, v.dtype), state if output_final_state else None, *saved]


def plan(
    p: Builder,
    cu_seqlens: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    state: Ref | None,
    factors: Ref | None,
    solved: Ref | None,
    entering: Ref | None,
) -> None:
    s = Problem.of(p, arguments)
    sequences = Sequences.of(p, cu_seqlens, *output.shape[:2])
    single = output.shape[1] == 1 and not (p.on_host or cu_seqlens or solved)
    spec = _state(s.k, s.v, arguments)
    with carried(p, arguments, sequences, spec, output, state, entering, single) as carry:
        if single:
            step(p, s, carry, output)
        elif p.on_host:
            p.host(host.forward, tuple(s), sequences.offsets, carry.before, output, carry.after)
            for unused in filter(None, (factors, solved)):
                p.clear(unused)
        else:
            Chunked(p, s, sequences, factors, solved).forward(carry.before, output, carry.after)


def gradient(
    ops: Ops,
    grad: Value,
    grad_state: Value | None,
    factors: Value,
    solved: Value,
    entering: Value | None,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    given = for_backward(arguments, entering, *_TENSORS, "scale", "use_qk_l2norm_in_kernel")
    found = ops.gated_delta_rule_backward(grad, grad_state, factors, solved, *given.values())
    return dict(zip(_TENSORS, found))


def infer_backward(
    k: Spec, v: Spec, g: Spec, initial_state: Spec | None, arguments: dict[str, Any]
) -> list[Spec | None]:
    return [
        *(Spec(x.shape, x.dtype) for x in (k, k, v)),
        *(Spec(shape, v.dtype.wide) for shape in (g.shape, v.shape[:3])),
        initial_state and _state(k, v, arguments),
    ]


def plan_backward(
    p: Builder,
    grad: Ref,
    grad_state: Ref | None,
    factors: Ref,
    solved: Ref,
    initial_state: Ref | None,
    cu_seqlens: Ref | None,
    arguments: dict[str, Any],
    outputs: list[Any],
) -> None:
    s = Problem.of(p, arguments)
    sequences = Sequences.of(p, cu_seqlens, *grad.shape[:2])
    given = initial_state, grad, grad_state
    if p.on_host:
        p.host(host.backward, tuple(s), sequences.offsets, *given, *outputs)
    else:
        Chunked(p, s, sequences, p.dense(factors), p.dense(solved)).backward(*given, *outputs)
    sequences.clear_margins(p, 1, *outputs[:5])
    sequences.poison_if_bad(p, outputs[5])
