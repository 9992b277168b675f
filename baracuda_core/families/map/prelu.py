"""prelu, whose weight lies along axis 1 instead of broadcasting from the last."""

from collections.abc import Collection

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.schedules.formulas import elementwise


def _along_channels(input: Spec, weight: Spec) -> Shape:
    return (weight.size, *[1] * (input.ndim - 2)) if input.ndim > 1 else ()


def infer(input: Spec, weight: Spec) -> Spec:
    if weight.dtype is not input.dtype:
        raise ArgumentTypeError(f"'weight' has dtype {weight.dtype}; convert it to {input.dtype}")
    channels = input.shape[1] if input.ndim > 1 else 1
    require(
        weight.ndim <= 1 and (weight.size == 1 or weight.size == channels),
        f"'weight' has shape {weight.shape}; it must hold one slope, or {channels} in a row",
    )
    return input.like()


def plan(p: Builder, input: Ref, weight: Ref, output: Ref) -> None:
    slope = weight.reshape(*_along_channels(input, weight))
    elementwise(p, "x if x > 0 else slope * x", output, x=input, slope=slope)


def gradient(
    ops: Ops, needs: Collection[str], grad: Value, input: Value, weight: Value
) -> dict[str, Value]:
    slope = weight.reshape(*_along_channels(input, weight))
    rules = {
        "input": ("grad if x > 0 else slope * grad", input.dtype),
        "weight": ("0 if x > 0 else x * grad", input.dtype.wide),
    }
    names = [name for name in rules if name in needs]
    text, stored = "".join(f"({rules[n][0]}), " for n in names), [rules[n][1] for n in names]
    found = dict(zip(names, ops.map(text, stored, grad=grad, x=input, slope=slope)))
    if "weight" in found:
        found["weight"] = found["weight"].sum_to(slope.shape).reshape(*weight.shape)
    return found
