"""Shifts, bit counts and common divisors of integers."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _unsigned(x: Any) -> Any:
    return np.asarray(x).astype(f"u{np.asarray(x).itemsize}")


def _clz(x: Any) -> Any:
    smeared = _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared |= smeared >> shift
    return np.bitwise_count(~smeared)


HEADER = "functions/bits.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "clz": _clz,
    "gcd": np.gcd,
    "population_count": lambda x: np.bitwise_count(_unsigned(x)),
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "shift_right_logical": lambda x, count: np.right_shift(_unsigned(x), _unsigned(count)),
}
