"""dropout. The backward pass draws the same mask again from the same key."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.random.keys import check_key
from baracuda_core.ir.operands import RandomBits
from baracuda_core.schedules.formulas import elementwise


def infer(input: Spec, generator: Spec | None, arguments: dict[str, Any]) -> Spec:
    checks.within(0, 1, p=arguments["p"])
    check_key(generator)
    return input.like()


def plan(
    p: Builder, input: Ref, generator: Ref | None, arguments: dict[str, Any], output: Ref
) -> None:
    if generator is None:
        p.copy(output, input)
        return
    rate, bits = arguments["p"], RandomBits(generator, input.shape)
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    formula = "x * (scale if unit_interval(bits) >= rate else 0)"
    elementwise(p, formula, output, x=input, bits=bits, rate=rate, scale=scale)


def gradient(ops: Ops, grad: Value, p: float, generator: Value | None) -> Any:
    return grad if generator is None else ops.dropout(grad, p, generator=generator)
