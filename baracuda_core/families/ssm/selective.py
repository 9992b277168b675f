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
from baracuda_core.families.ssm.operands import check_floats, check_groups, strided
from baracuda_core.families.ssm.selective_host import TILE, Problem
from baracuda_core.families.ssm.step import step
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_SOURCE = "ssm/selective_scan.cu"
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
    mixing, state = (batch, *B.shape[1:-2], states, length), (batch, channels, states)
    check_floats(arguments, delta=u.shape, z=u.shape, A=(channels, states), B=mixing, C=mixing)
    check_floats(arguments, D=(channels,), delta_bias=(channels,), initial_state=state)
    checks.dtype(u.dtype, **{name: arguments[name] for name in ("delta", "B", "C", "z")})
    wide = u.dtype.wide
    checkpoints = Spec((batch, channels, (length + TILE - 1) // TILE, states), wide)
    return Spec(u.shape, u.dtype), Spec(state, wide) if return_last_state else None, checkpoints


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


def _argument(s: Problem) -> Packed:
    batch, groups, states, length = s.B.shape
    return struct(
        *(batch, groups, s.u.shape[1] // groups, states, length),
        *map(strided, (s.u, s.delta, s.z, s.B, s.C), (2, 2, 2, 3, 3)),
        *(s.A, s.D, s.delta_bias, s.initial_state, s.delta_softplus),
    )


def _kernel(name: str, s: Problem, lanes: int, items: int, *more: Ref) -> Kernel:
    dtype, sequences = s.u.dtype, (s.u, s.delta, s.z or s.u, s.B, s.C, *more)
    pack = min(items, 16 // dtype.itemsize)
    whole = s.u.shape[2] % items == 0 and all(
        layout.pack_along(ref, -1, pack) == pack for ref in sequences
    )
    run = f"Run<{dtype.ctype}, {lanes}, {items}, {str(whole).lower()}>"
    return Kernel(_SOURCE, f"{name}<{dtype.ctype}, {run}>")


def _plan_step(p: Builder, s: Problem, output: Ref, state: Ref) -> None:
    batch, groups, states, _ = s.B.shape
    rows = batch, groups, s.u.shape[1] // groups, 1
    given = {"x": s.u, "dt": s.delta, "z": s.z, "bias": s.delta_bias, "D": s.D}
    operands = {name: ref and ref.reshape(-1, *rows[1:]) for name, ref in given.items()}
    operands["A"] = s.A.reshape(*rows[1:], states)
    operands["B"], operands["C"] = (ref.reshape(batch, groups, 1, 1, states) for ref in (s.B, s.C))
    step(p, rows, operands, s.delta_softplus, s.initial_state, state, output)


def plan(
    p: Builder, arguments: dict[str, Any], output: Ref, state: Ref | None, checkpoints: Ref | None
) -> None:
    s, (batch, channels, length) = _problem(p, arguments), output.shape
    state = state or p.empty((batch, channels, s.A.shape[1]), s.A.dtype)
    if not length:
        elementwise(p, "0 if given is None else given", state, given=s.initial_state)
    elif p.on_host:
        p.host(host.forward, tuple(s), output, state, checkpoints)
    elif length == 1 and not checkpoints:
        _plan_step(p, s, output, state)
    else:
        # A few steps are one thread's work.
        lanes, items = (1, next_power_of_two(length)) if length <= _ITEMS else (WARP, _ITEMS)
        kernel = _kernel("selective_scan", s, lanes, items)
        blocks = ceil_div(batch * channels * lanes, _THREADS)
        p.launch(kernel, blocks, _THREADS, _argument(s), output, state, checkpoints)


def gradient(
    ops: Ops, grad: Value, grad_state: Value | None, checkpoints: Value, arguments: dict[str, Any]
) -> dict[str, Value]:
    given = (arguments[name] for name in Problem._fields)
    names = [name for name in _TENSORS if name != "z" or arguments["z"] is not None]
    found = ops.selective_scan_backward(grad, grad_state, checkpoints, *given)
    return dict(zip(names, found, strict=True))


def infer_backward(u: Spec, A: Spec, B: Spec, z: Spec | None) -> list[Spec | None]:
    wide, shape = u.dtype.wide, u.shape
    return [
        *(Spec(shape, u.dtype), Spec(shape, u.dtype), Spec(A.shape, wide)),
        *(Spec(B.shape, u.dtype), Spec(B.shape, u.dtype), Spec(shape[1:2], wide)),
        *(z and Spec(shape, u.dtype), Spec(shape[1:2], wide), Spec((shape[0], *A.shape), wide)),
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
    warps, splits = _THREADS // WARP, 1
    per_split = channels // groups
    if not p.on_host and grad.size:
        wanted = ceil_div(p.gpu.processors * _BLOCKS_PER_SM, batch * groups)
        per_split = ceil_div(per_split, wanted * warps) * warps
        splits = ceil_div(channels // groups, per_split)
    elementwise(p, "0 if given is None else given", d_state, given=grad_state)
    totals = p.zeros((batch, channels, states + 2), s.A.dtype)
    partial = p.empty((splits, batch, groups, states, 2, ceil_div(length, TILE) * TILE), s.A.dtype)
    written, checkpoints = (d_u, d_delta, d_z, d_state, totals, partial), p.dense(checkpoints)
    if not grad.size:
        p.clear(partial)
    elif p.on_host:
        p.host(host.backward, tuple(s), grad, checkpoints, *written)
    else:
        grad = _along_time(p, grad)
        p.launch(
            _kernel("selective_scan_backward", s, WARP, _ITEMS, grad),
            splits * batch * groups,
            _THREADS,
            *(_argument(s), strided(grad, 2), checkpoints, per_split, struct(*written)),
        )
    for k, d_mixing in enumerate((d_B, d_C)):
        reduce(p, SUM, "x", [0], d_mixing, x=partial.select(4, k).narrow(4, 0, length))
    for target, start, count in (d_A, 0, states), (d_D, states, 1), (d_bias, states + 1, 1):
        reduce(p, SUM, "x", [0], target, x=totals.narrow(2, start, count))
