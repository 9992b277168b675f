"""causal_conv1d and its backward pass."""

from collections.abc import Mapping
from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div, next_power_of_two
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.ssm import convolution_host as host
from baracuda_core.families.ssm.convolution_host import Problem
from baracuda_core.families.ssm.operands import check_floats, cpp_type, instance, strided
from baracuda_core.families.ssm.sequences import Sequences, count_sequences
from baracuda_core.families.ssm.states import States, carried, check_states, for_backward, pass_on
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce

_THREADS = 256
_STEPS = 8  # for a thread whose packs run across channels; more would spill its window
_CHUNK = 64  # steps, for a thread of the backward pass
_MOST_CHANNELS, _HELD_BYTES = 4, 64  # of such a thread, and of their weights
_ACTIVATIONS = (None, "silu", "swish")
_TENSORS = Problem._fields[:-1]


def _state(arguments: Mapping[str, Any]) -> Spec:
    x, width = arguments["x"], arguments["weight"].shape[1]
    return Spec((count_sequences(arguments, x.shape[0]), x.shape[1], width - 1), x.dtype)


def infer(x: Spec, weight: Spec, return_state: bool, arguments: dict[str, Any]) -> Any:
    checks.axes("batch, channels, length", x=x)
    checks.axes("channels, width", weight=weight)
    channels, width = x.shape[1], weight.shape[1]
    require(width > 0, "'weight' needs a width of 1 or more")
    checks.one_of(_ACTIVATIONS, activation=arguments["activation"])
    check_floats(arguments, weight=(channels, width), bias=(channels,))
    entering = check_states(arguments, state := _state(arguments))
    checks.dtype(x.dtype, **{name: arguments[name] for name in ("initial_state", "state_pool")})
    return x.like(), state if return_state else None, entering


def _problem(p: Builder, arguments: Mapping[str, Any], initial_state: Ref | None) -> Problem:
    x, weight, bias = (arguments[name] for name in _TENSORS[:-1])
    dtype = x.dtype.wide if bias and bias.dtype is not weight.dtype else weight.dtype
    weight, bias = p.dense(weight, dtype), bias and p.dense(bias, dtype)
    return Problem(x, weight, bias, initial_state, arguments["activation"] is not None)


def _convolution(s: Problem) -> tuple[str, Packed]:
    """The type CausalConv, and the kernel argument."""
    return (
        cpp_type("CausalConv", s.x.dtype, s.weight.dtype, s.weight.shape[1], s.silu),
        struct(strided(s.x, 3), strided(s.initial_state, 3), s.weight, s.bias),
    )


def _launch(
    p: Builder, s: Problem, name: list[Any], threads: int, output: Ref, carry: States, *more: Any
) -> None:
    ctype, argument = _convolution(s._replace(initial_state=carry.before))
    p.launch(
        instance("causal_conv", name[0], ctype, *name[1:]),
        ceil_div(threads, _THREADS),
        _THREADS,
        *(argument, carry.slots(p), strided(output, 3), strided(carry.after, 3), *more),
    )


def _plan_rows(p: Builder, s: Problem, output: Ref, carry: States) -> None:
    batch, channels, length = output.shape
    channels_last = channels > 1 and (length == 1 or output.strides[1] < output.strides[2])
    along, limit = 1 if channels_last else 2, VECTOR_BYTES // output.dtype.itemsize
    vec = min(layout.pack_along(ref, along, limit) for ref in (s.x, output))
    if channels_last:
        tile = vec, _STEPS if length > _STEPS // 2 else 1
        tiles = channels // vec, ceil_div(length, tile[1]), batch
    else:
        tile, tiles = (1, vec), (length // vec, channels, batch)
    index = layout.index_type(output.shape)
    name = ["causal_conv", *tile, channels_last, index]
    _launch(p, s, name, prod(tiles), output, carry, layout.shape_argument(index, tiles), length)


def plan(
    p: Builder,
    cu_seqlens: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    state: Ref | None,
    entering: Ref | None,
) -> None:
    batch, channels, length = output.shape
    sequences, spec = Sequences.of(p, cu_seqlens, batch, length), _state(arguments)
    with carried(p, arguments, sequences, spec, output.mT, state, entering, direct=True) as carry:
        s = _problem(p, arguments, carry.before)
        if p.on_host:
            p.host(host.forward, tuple(s), sequences.offsets, output, carry.after)
        elif not cu_seqlens and (length == 1 or (length and not carry.indices)):
            _plan_rows(p, s, output, carry)
        else:
            if output.size:
                _plan_rows(p, s, output, States(None, None))
            threads, edges = sequences.number * channels, (sequences.argument, channels)
            _launch(p, s, ["causal_conv_edges"], threads, output, carry, *edges)


def gradient(
    ops: Ops,
    grad: Value,
    grad_state: Value | None,
    entering: Value | None,
    arguments: dict[str, Any],
) -> dict[str, Value]:
    given = for_backward(arguments, entering, *_TENSORS, "activation")
    return dict(zip(_TENSORS, ops.causal_conv1d_backward(grad, grad_state, *given.values())))


def infer_backward(x: Spec, weight: Spec, arguments: dict[str, Any]) -> list[Spec | None]:
    wide, d_initial = x.dtype.wide, arguments["initial_state"] and _state(arguments)
    return [x.like(), Spec(weight.shape, wide), Spec(weight.shape[:1], wide), d_initial]


def _plan_chunks(
    p: Builder, s: Problem, sequences: Sequences, grad: Ref, grad_state: Any, outputs: list[Any]
) -> None:
    d_x, d_weight, d_bias, d_initial = outputs
    (channels, width), wide = s.weight.shape, grad.dtype.wide

    def across(ref: Ref) -> Ref:
        """`ref` if it is dense across channels, as a warp reads it; else such a tensor, empty."""
        return ref if ref.strides[1] == 1 or channels == 1 else p.empty(ref.mT.shape, ref.dtype).mT

    x, grad = (ref if (to := across(ref)) is ref else p.copy(to, ref) for ref in (s.x, grad))
    written, limit = across(d_x), max(_HELD_BYTES // wide.itemsize // next_power_of_two(width), 1)
    vec = min(layout.pack_along(ref, 1, min(limit, _MOST_CHANNELS)) for ref in (x, grad, written))
    threads = channels // vec, sequences.chunks(_CHUNK)
    terms = p.empty((threads[1], width + 1, channels), wide)
    ctype, argument = _convolution(s._replace(x=x))
    p.launch(
        instance("causal_conv_backward", "causal_conv_backward", ctype, vec),
        ceil_div(prod(threads), _THREADS),
        _THREADS,
        *(argument, sequences.argument, layout.shape_argument("i64", threads)),
        struct(*(strided(ref, 3) for ref in (grad, grad_state, written, d_initial))),
        terms,
    )
    if written is not d_x:
        p.copy(d_x, written)
    reduce(p, SUM, "x", [0], d_weight.mT, x=terms.narrow(1, 0, width))
    reduce(p, SUM, "x", [0], d_bias, x=terms.select(1, width))


def plan_backward(
    p: Builder, grad: Ref, grad_state: Ref | None, arguments: dict[str, Any], outputs: list[Any]
) -> None:
    s = _problem(p, arguments, arguments["initial_state"])
    sequences = Sequences.of(p, arguments["cu_seqlens"], grad.shape[0], grad.shape[2])
    d_x, d_weight, d_bias, d_initial = outputs
    if p.on_host:
        p.host(host.backward, tuple(s), sequences.offsets, grad, grad_state, outputs)
    elif grad.size and sequences.number:
        _plan_chunks(p, s, sequences, grad, grad_state, outputs)
    else:
        p.clear(d_weight)
        p.clear(d_bias)
        pass_on(p, grad_state, d_initial)
    sequences.clear_margins(p, 2, d_x)
