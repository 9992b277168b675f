"""Dropouts and rrelu. The backward pass draws the same numbers again from the same key."""

from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import float32
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.random.keys import check_key
from baracuda_core.ir.operands import RandomBits
from baracuda_core.schedules.formulas import elementwise

Channels = Literal["2d", "3d"] | None

_SELU_DEPTH = 1.7580993408473766  # -selu(-inf)


def _mask_shape(input: Spec, channels: Channels) -> Shape:
    if not channels:
        return input.shape
    drawn = 1 if channels == "3d" and input.ndim != 5 else 2
    checks.min_rank(drawn, input=input)
    return (*input.shape[:drawn], *(1,) * (input.ndim - drawn))


def infer(
    input: Spec, generator: Spec | None, arguments: dict[str, Any], *, channels: Channels = None
) -> Spec:
    checks.within(0, 1, p=arguments["p"])
    check_key(generator)
    if arguments["training"]:
        _mask_shape(input, channels)
    return input.like()


def plan(
    p: Builder,
    input: Ref,
    generator: Ref | None,
    arguments: dict[str, Any],
    output: Ref,
    *,
    channels: Channels = None,
) -> None:
    if generator is None:
        p.copy(output, input)
        return
    rate, bits = arguments["p"], RandomBits(generator, _mask_shape(input, channels))
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    factor = "(scale if unit_interval(bits) >= rate else 0)"
    mask: dict[str, Any] = {"bits": bits, "rate": rate, "scale": scale}
    if channels:  # each is drawn once, not by every thread that meets it
        factors = p.empty(bits.shape, input.dtype.wide)
        elementwise(p, factor, factors, **mask)
        factor, mask = "factors", {"factors": factors}
    elementwise(p, f"x * {factor}", output, x=input, **mask)


def gradient(ops: Ops, op: Op, grad: Value, p: float, generator: Value | None) -> Any:
    return grad if generator is None else getattr(ops, op.name)(grad, p, generator=generator)


def alpha(
    ops: Ops,
    input: Value,
    training: bool,
    generator: Value | None,
    arguments: dict[str, Any],
    *,
    drop: Literal["dropout", "dropout2d"],
) -> Any:
    """A plain dropout of the height above selu's least value (Klambauer et al., 2017)."""
    p = arguments["p"]
    checks.within(0, 1, p=p)
    if not training or p == 0:
        return ops.map("x", input.dtype, x=input)
    heights = ops.map("x + depth", input.dtype.wide, x=input, depth=_SELU_DEPTH)
    kept = getattr(ops, drop)(heights, p, generator=generator)
    scale = ((1 - p) / (1 + p * _SELU_DEPTH**2)) ** 0.5
    return ops.map("(x - depth) * scale", input.dtype, x=kept, depth=_SELU_DEPTH, scale=scale)


def rrelu(
    ops: Ops, input: Value, lower: float, upper: float, training: bool, generator: Value | None
) -> Any:
    u = 0.5
    if training:
        u = ops.rand(input.shape, dtype=float32, device=input.device, generator=generator)
    formula = "x if x > 0 else x * (lower + span * u)"
    return ops.map(formula, input.dtype, x=input, lower=lower, span=upper - lower, u=u)
