"""selective_scan, of Mamba-1, and its backward pass."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import WARP, Kernel
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.ssm import selective_host as host
from baracuda_core.families.ssm.operands import (
    check_floats,
    check_groups,
    cpp_type,
    instance,
    strided,
)
from baracuda_core.families.ssm.selective_host import TILE, Problem
from baracuda_core.families.ssm.sequences import Sequences, count_chunks, count_sequences
from baracuda_core.families.ssm.states import States, carried, check_states, for_backward, pass_on
from baracuda_core.families.ssm.step import step
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

_THREADS = 256
_ITEMS = TILE // WARP
_BLOCKS_PER_SM = 4  # that the backward pass aims for
_TENSORS = Problem._fields[:-1]


def infer(u: Spec, A: Spec, B: Spec, return_last_state: bool, arguments: dict[str, Any]) -> Any:
    checks.axes("batch, channels, length", u=u)
    checks.axes("channels, states", A=A)
    checks.axes("batch, states, length", "batch, groups, states, length", B=B)
    (batch, channels, length), states = u.shape, A.shape[1]
    check_groups(B.shape[1] if B.ndim == 4 else 1, channels, "channels")
    mixing, wide = (batch, *B.shape[1:-2], states, length), u.dtype.wide
    state = Spec((count_sequences(arguments, batch), channels, states), wide)
    check_floats(arguments, delta=u.shape, z=u.shape, A=(channels, states), B=mixing, C=mixing)
    check_floats(arguments, D=(channels,), delta_bias=(channels,))
    checks.dtype(u.dtype, **{name: arguments[name] for name in ("delta", "B", "C", "z")})
    tiles = count_chunks(length, TILE, arguments["cu_seqlens"])
    saved = Spec((batch, channels, tiles, states), wide), check_states(arguments, state)
    return Spec(u.shape, u.dtype), state if return_last_state else None, *saved


def _along_time(p: Builder, ref: Ref) -> Ref:
    return ref if p.on_host or ref.strides[-1] == 1 or ref.shape[-1] == 1 else p.dense(ref)


def _problem(p: Builder, arguments: Mapping[str, Any]) -> Problem:
    wide, refs = arguments["u"].dtype.wide, {name: arguments[name] for name in _TENSORS}
    for name in "u", "delta", "z", "B", "C":
        refs[name] = refs[name] and _along_time(p, refs[name])
    for name in "A", "D", "delta_bias", "initial_state":
        refs[name] = refs[name] and p.dense(refs[name], wide)
    if refs["B"].ndim == 3:
        refs["B"], refs["C"] = refs["B"].unsqueeze(1), refs["C"].unsqueeze(1)
    return Problem(**refs, delta_softplus=arguments["delta_softplus"])


def _argument(s: Problem, sequences: Sequences) -> Packed:
    _, groups, states, _ = s.B.shape
    tiles = sequences.chunks(TILE) // s.u.shape[0]
    return struct(
        *(sequences.argument, groups, s.u.shape[1] // groups, states, tiles),
        *map(strided, (s.u, s.delta, s.z, s.B, s.C), (2, 2, 2, 3, 3)),
        *(s.A, s.D, s.delta_bias, s.initial_state, s.delta_softplus),
    )


def _kernel(name: str, s: Problem, packed: bool, lanes: int, items: int, *more: Ref) -> Kernel:
    dtype, sequences = s.u.dtype, (s.u, s.delta, s.z or s.u, s.B, s.C, *more)
    pack = min(items, 16 // dtype.itemsize)
    whole = s.u.shape[2] % items == 0 and all(
        layout.pack_along(ref, -1, pack) == pack for ref in sequences
    )
    run = cpp_type("Run", dtype, lanes, items, whole, whole and packed)
    return instance("selective_scan", name, dtype, run)


def _plan_step(p: Builder, s: Problem, output: Ref, carry: States) -> None:
    batch, groups, states, _ = s.B.shape
    rows = batch, groups, s.u.shape[1] // groups, 1
    given = {"x": s.u, "dt": s.delta, "z": s.z, "bias": s.delta_bias, "D": s.D}
    operands = {name: ref and ref.reshape(-1, *rows[1:]) for name, ref in given.items()}
    operands["A"] = s.A.reshape(*rows[1:], states)
    operands["B"], operands["C"] = (ref.reshape(batch, groups, 1, 1, states) for ref in (s.B, s.C))
    step(p, rows, operands, s.delta_softplus, carry, output)


def _plan_scan(
    p: Builder, s: Problem, sequences: Sequences, output: Ref, state: Ref, checkpoints: Ref | None
) -> None:
    (_, channels, length), packed = output.shape, bool(sequences.offsets)
    if checkpoints and packed:
        p.clear(checkpoints)
    if p.on_host:
        p.host(host.forward, tuple(s), sequences.offsets, output, state, checkpoints)
    elif channels and sequences.number:
        # A few steps are one thread's work.
        lanes, items = (1, next_power_of_two(length or 1)) if length <= _ITEMS else (WARP, _ITEMS)
        kernel = _kernel("selective_scan", s, packed, lanes, items)
        blocks = ceil_div(sequences.number * channels * lanes, _THREADS)
        p.launch(kernel, blocks, _THREADS, _argument(s, sequences), output, state, checkpoints)


def plan(
    p: Builder,
    A: Ref,
    cu_seqlens: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    state: Ref | None,
    checkpoints: Ref | None,
    entering: Ref | None,
) -> None:
    sequences = Sequences.of(p, cu_seqlens, output.shape[0], output.shape[2])
    spec = Spec((sequences.number, *A.shape), output.dtype.wide)
    single = (
        sequences.length == 1 and spec.size > 0 and not (p.on_host or cu_seqlens or checkpoints)
    )
    with carried(p, arguments, sequences, spec, output.mT, state, entering, single) as carry:
        s = _problem(p, {**arguments, "initial_state": None if single else carry.before})
        if single:
            _plan_step(p, s, output, carry)
        else:
            _plan_scan(p, s, sequences, output, carry.after or p.empty_like(spec), checkpoints)


def gradient(
    ops: Ops,
    grad: Value,
    grad_state: Value | None,
    checkpoints: Value,
    entering: Value | None,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    given = for_backward(arguments, entering, *Problem._fields)
    names = [name for name in _TENSORS if name != "z" or arguments["z"] is not None]
    found = ops.selective_scan_backward(grad, grad_state, checkpoints, *given.values())
    return dict(zip(names, found, strict=True))


def infer_backward(
    u: Spec, A: Spec, B: Spec, z: Spec | None, arguments: dict[str, Any]
) -> list[Spec | None]:
    wide, shape, count = u.dtype.wide, u.shape, count_sequences(arguments, u.shape[0])
    return [
        *(Spec(shape, u.dtype), Spec(shape, u.dtype), Spec(A.shape, wide)),
        *(Spec(B.shape, u.dtype), Spec(B.shape, u.dtype), Spec(shape[1:2], wide)),
        *(z and Spec(shape, u.dtype), Spec(shape[1:2], wide), Spec((count, *A.shape), wide)),
    ]


def plan_backward(
    p: Builder,
    grad: Ref,
    grad_state: Ref | None,
    checkpoints: Ref,
    arguments: dict[str, Any],
    outputs: list[Any],
) -> None:
    s = _problem(p, arguments)
    d_u, d_delta, d_A, d_B, d_C, d_D, d_z, d_bias, d_state = outputs
    (batch, groups, states, length), channels = s.B.shape, s.u.shape[1]
    sequences = Sequences.of(p, arguments["cu_seqlens"], batch, length)
    warps, splits, count = _THREADS // WARP, 1, sequences.number
    per_split = channels // groups
    if not p.on_host and grad.size and count:
        wanted = ceil_div(p.gpu.processors * _BLOCKS_PER_SM, batch * groups)
        per_split = ceil_div(per_split, wanted * warps) * warps
        splits = ceil_div(channels // groups, per_split)
    pass_on(p, grad_state, d_state)
    totals = p.zeros((count, channels, states + 2), s.A.dtype)
    room = p.zeros if sequences.offsets else p.empty  # tokens in no sequence are summed too
    partial = room((splits, batch, groups, states, 2, length), s.A.dtype)
    written, checkpoints = (d_u, d_delta, d_z, d_state, totals, partial), p.dense(checkpoints)
    if not (grad.size and count):
        p.clear(partial)
    elif p.on_host:
        p.host(host.backward, tuple(s), sequences.offsets, grad, checkpoints, *written)
    else:
        grad = _along_time(p, grad)
        p.launch(
            _kernel("selective_scan_backward", s, bool(sequences.offsets), WARP, _ITEMS, grad),
            splits * count * groups,
            _THREADS,
            *(_argument(s, sequences), strided(grad, 2), checkpoints, per_split, struct(*written)),
        )
    for k, d_mixing in enumerate((d_B, d_C)):
        reduce(p, SUM, "x", [0], d_mixing, x=partial.select(4, k))
        sequences.clear_margins(p, -1, d_mixing)
    sequences.clear_margins(p, 2, d_u, d_delta, d_z)
    for target, start, count in (d_A, 0, states), (d_D, states, 1), (d_bias, states + 1, 1):
        reduce(p, SUM, "x", [0], target, x=totals.narrow(2, start, count))
