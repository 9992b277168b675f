"""The derivatives of lgamma, and Hurwitz's zeta function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import from_scipy, in_float64, special


def _power_sum(s: Any, q: Any) -> Any:
    """SciPy's Euler-Maclaurin terms are inf * 0 where all but the first power have underflowed."""
    value = from_scipy("zeta")(s, q)
    return np.where(np.isnan(value) & (s > 1) & (q > 0), q**-s, value)


@in_float64
def _zeta(s: Any, q: Any) -> Any:
    """Reflected as in the header, since SciPy would add the terms before 0 one by one."""
    reflected = (q < 0) & (q != np.floor(q))
    value = _power_sum(s, np.where(reflected, q - np.floor(q), q))
    if not reflected.any():
        return value
    sign = np.where(s == np.floor(s), np.where(s % 2 == 1, -1, 1), np.nan)
    below, past = (_power_sum(s, np.where(reflected, y, 1)) for y in (np.ceil(q) - q, 1 - q))
    return np.where(reflected & (s > 1), value + sign * below - sign * past, value)


@in_float64
def _polygamma(n: Any, x: Any) -> Any:
    if n == 0:
        return from_scipy("digamma")(x)
    return (-1) ** (n + 1) * from_scipy("gamma")(n + 1) * _zeta(n + 1, x)


@in_float64
def _multigamma(n: Any, p: Any, x: Any) -> Any:
    lgamma = special.FUNCTIONS["lgamma"]
    return sum(_polygamma(n - 1, x - j / 2) if n else lgamma(x - j / 2) for j in range(int(p)))


HEADER = "functions/gamma.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "digamma": from_scipy("digamma"),
    "multigamma": _multigamma,
    "polygamma": _polygamma,
    "zeta": _zeta,
}
