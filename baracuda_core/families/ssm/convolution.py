"""causal_conv1d. Its gradient for x is the same convolution, with the weights in reverse."""

from math import prod
from typing import Any

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.ssm.operands import check_floats, strided
from baracuda_core.ir.functions import Array
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce

_THREADS = 256
_STEPS = 8  # for a thread whose packs run across channels; more would spill its window
_ACTIVATIONS = (None, "silu", "swish")


def infer(x: Spec, weight: Spec, return_state: bool, arguments: dict[str, Any]) -> Any:
    checks.axes("batch, channels, length", x=x)
    checks.axes("channels, width", weight=weight)
    (batch, channels, _), width = x.shape, weight.shape[1]
    require(width > 0, "'weight' needs a width of 1 or more")
    checks.one_of(_ACTIVATIONS, activation=arguments["activation"])
    kept = batch, channels, width - 1
    check_floats(arguments, weight=(channels, width), bias=(channels,), initial_state=kept)
    checks.dtype(x.dtype, initial_state=arguments["initial_state"])
    return x.like(), Spec(kept, x.dtype) if return_state else None


def _on_host(
    x: Array,
    history: Array | None,
    weight: Array,
    bias: Array | None,
    lead: int,
    silu: bool,
    output: Array,
    state: Array | None,
) -> None:
    wide, width = np.promote_types(x.dtype, np.float32), weight.shape[1]
    padded = np.pad(x.astype(wide), ((0, 0), (0, 0), (lead, output.shape[2] + width)))
    if history is not None:
        padded[..., :lead] = history
    total = np.zeros(output.shape, wide) + (0 if bias is None else bias.astype(wide)[:, None])
    for k in range(width):
        total += weight[:, k, None].astype(wide) * padded[..., k : k + output.shape[2]]
    np.copyto(output, total / (1 + np.exp(-total)) if silu else total, "unsafe")
    if state is not None:
        np.copyto(state, padded[..., x.shape[2] : x.shape[2] + lead], "unsafe")


def _convolve(
    p: Builder,
    x: Ref,
    weight: Ref,
    lead: int,
    output: Ref,
    history: Ref | None = None,
    bias: Ref | None = None,
    silu: bool = False,
    state: Ref | None = None,
) -> None:
    """As the kernel of causal_conv.cu."""
    if p.on_host:
        p.host(_on_host, x, history, weight, bias, lead, silu, output, state)
        return
    if bias and bias.dtype is not weight.dtype:
        weight, bias = weight.to(x.dtype.wide), bias.to(x.dtype.wide)
    batch, channels, length = output.shape
    channels_last = channels > 1 and (length == 1 or output.strides[1] < output.strides[2])
    along, limit = 1 if channels_last else 2, VECTOR_BYTES // x.dtype.itemsize
    vec = min(layout.pack_along(ref, along, limit) for ref in (x, output))
    if channels_last:
        tile = vec, _STEPS if length > _STEPS // 2 else 1
        tiles = channels // vec, ceil_div(length, tile[1]), batch
    else:
        tile = 1, vec if length == x.shape[2] else 1
        tiles = length // tile[1], channels, batch
    index = layout.index_type(output.shape)
    parameters = *(ref.dtype.ctype for ref in (x, weight, output)), weight.shape[1], lead, *tile
    name = ", ".join(map(str, (*parameters, silu, channels_last, index))).lower()
    p.launch(
        Kernel("ssm/causal_conv.cu", f"causal_conv<{name}>"),
        ceil_div(prod(tiles), _THREADS),
        _THREADS,
        *(layout.shape_argument(index, tiles), x.shape[2], length),
        *map(strided, (x, history, weight, bias, output, state), (3, 3, 2, 1, 3, 3)),
    )


def plan(
    p: Builder,
    x: Ref,
    weight: Ref,
    bias: Ref | None,
    activation: str | None,
    initial_state: Ref | None,
    output: Ref,
    state: Ref | None,
) -> None:
    if output.size:
        silu = activation is not None
        _convolve(p, x, weight, weight.shape[1] - 1, output, initial_state, bias, silu, state)
    elif state:
        elementwise(p, "0 if given is None else given", state, given=initial_state)


def gradient(
    ops: Ops, grad: Value, grad_state: Value | None, arguments: dict[str, Any]
) -> dict[str, Value]:
    names = "x", "weight", "bias", "initial_state"
    given = (arguments[name] for name in (*names, "activation"))
    return dict(zip(names, ops.causal_conv1d_backward(grad, grad_state, *given)))


def infer_backward(x: Spec, weight: Spec) -> tuple[Spec, ...]:
    wide, kept = x.dtype.wide, (*x.shape[:2], weight.shape[1] - 1)
    return x.like(), Spec(weight.shape, wide), Spec(weight.shape[:1], wide), Spec(kept, x.dtype)


def plan_backward(
    p: Builder,
    grad: Ref,
    grad_state: Ref | None,
    x: Ref,
    weight: Ref,
    bias: Ref | None,
    initial_state: Ref | None,
    activation: str | None,
    outputs: list[Ref],
) -> None:
    d_x, d_weight, d_bias, d_initial = outputs
    (batch, channels, length), lead, wide = x.shape, weight.shape[1] - 1, x.dtype.wide
    if activation and x.size:
        sums, outer = (p.empty_like(x.like(wide)) for _ in range(2))
        _convolve(p, x, weight, lead, sums, initial_state, bias)
        elementwise(p, "silu_backward(s, g)", outer, s=sums, g=grad)
        grad = outer
    reduce(p, SUM, "g", (0, 2), d_bias, g=grad)

    # The state and x, end to end.
    padded = p.empty_like(x.like(shape=(batch, channels, lead + length)))
    elementwise(p, "0 if given is None else given", padded.narrow(2, 0, lead), given=initial_state)
    p.copy(padded.narrow(2, lead, length), x)
    for k in range(lead + 1):
        reduce(
            p, SUM, "g * x", (0, 2), d_weight.select(1, k), g=grad, x=padded.narrow(2, k, length)
        )

    mirrored = weight.narrow(1, lead, 1).view(weight.shape, (weight.strides[0], -weight.strides[1]))
    if not grad_state:
        _convolve(p, grad, mirrored, 0, d_x)
        _convolve(p, grad, mirrored, lead, d_initial)
        return
    d_padded = p.empty_like(padded.like(wide))
    _convolve(p, grad, mirrored, lead, d_padded)
    kept = d_padded.narrow(2, length, lead)
    elementwise(p, "a + b", kept, a=kept, b=grad_state)
    p.copy(d_initial, d_padded.narrow(2, 0, lead))
    p.copy(d_x, d_padded.narrow(2, lead, length))
