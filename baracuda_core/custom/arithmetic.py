"""Python's operators on what is no tensor. A result past the limits is refused, not computed."""

import operator
from collections.abc import Callable
from typing import Any

from baracuda_core.custom import limits


def apply(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    text = isinstance(a, str | bytes) or isinstance(b, str | bytes)
    if text and function in (operator.add, operator.mul, operator.mod):
        raise TypeError("there is no arithmetic on strings")
    if function is operator.pow and isinstance(a, int) and isinstance(b, int) and b > 0:
        limits.require_bits((a.bit_length() - 1) * b)
    if function is operator.mul:
        for items, count in ((a, b), (b, a)):
            if isinstance(items, list | tuple) and isinstance(count, int):
                limits.require_items(len(items) * count)
    return limits.require_small(function(a, b))
