"""Powers whose exponent is the same for every element."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _integer_pow(x: Any, n: int) -> Any:
    result, square = np.ones_like(x), x
    for place, bit in enumerate(reversed(f"{abs(n):b}")):
        square = square * square if place else square
        if bit == "1":
            result = result * square
    return 1 / result if n < 0 else result


def _uniform_pow(x: Any, y: Any) -> Any:
    return np.sqrt(x) if y == 0.5 else 1 / np.sqrt(x) if y == -0.5 else np.power(x, y)


HEADER = "functions/powers.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "integer_pow": _integer_pow,
    "uniform_pow": _uniform_pow,
}
