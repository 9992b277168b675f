"""Orthogonal polynomials."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import in_float64

_HIGHEST_DEGREE = 2**20


@in_float64
def _recurrence(n: Any, first: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    found = np.where(n > _HIGHEST_DEGREE, np.nan, np.where(n >= 1, first, n > -1))
    before, p = 1, first
    for k in range(1, int(n.max(where=n <= _HIGHEST_DEGREE, initial=0))):
        before, p = p, ((a + b * k) * p - (c + d * k) * before) / (1 + e * k)
        found = np.where(np.trunc(n) == k + 1, p, found)
    return found


@in_float64
def _chebyshev(x: Any, n: Any, c: Any) -> Any:
    closed, n = (n > 12) & (np.abs(x) <= 1), np.trunc(n)
    angle, sine = n * np.arccos(np.abs(x)), np.sqrt((1 - x) * (1 + x))
    p = np.cos(angle) + np.where(x < 0, -c, c) * np.where(sine == 0, n, np.sin(angle) / sine)
    low = _recurrence(np.where(closed, 0, n), x + c, 2 * x, 0, 1, 0, 0)
    return np.where(closed, np.where((x < 0) & (n % 2 == 1), -p, p), low)


HEADER = "functions/polynomials.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {"chebyshev": _chebyshev, "recurrence": _recurrence}
