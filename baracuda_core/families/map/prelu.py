"""prelu, whose weight lies along axis 1 instead of broadcasting from the last."""

from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks


def composite(ops: Ops, input: Value, weight: Value) -> Any:
    checks.dtype(input.dtype, weight=weight)
    checks.shape((), (1,), input.shape[1:2], weight=weight)
    slope = weight.reshape(*((weight.size, *[1] * (input.ndim - 2)) if input.ndim > 1 else ()))
    return ops.map("x if x > 0 else slope * x", input.dtype, x=input, slope=slope)
