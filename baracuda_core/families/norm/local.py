"""local_response_norm."""

from typing import Any

from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def infer(input: Spec, size: int) -> Spec:
    checks.min_rank(3, input=input)
    checks.positive(size=size)
    return input.like()


def response(ops: Ops, input: Value, size: int, alpha: float, beta: float, k: float) -> Any:
    squares, rest = ops.map("x * x", input.dtype.wide, x=input), input.ndim - 2
    padding = [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * rest]
    sums = ops.reduce_window(squares, 0, "add", (1, size, *[1] * rest), padding=padding)
    numbers = {"k": k, "scale": alpha / size, "power": -beta}
    return ops.map("x * pow(k + scale * sums, power)", input.dtype, x=input, sums=sums, **numbers)
