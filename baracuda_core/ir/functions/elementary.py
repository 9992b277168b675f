"""Exponentials, logarithms, and circular and hyperbolic functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import from_scipy


def _near_zero(name: str) -> Callable[..., Any]:
    """NumPy's complex expm1 and log1p lose the digits that they exist to keep."""
    return lambda x: (from_scipy(name) if np.iscomplexobj(x) else getattr(np, name))(x)


def _logaddexp(a: Any, b: Any) -> Any:
    if np.result_type(a, b).kind != "c":
        return np.logaddexp(a, b)
    swapped = np.real(a) < np.real(b)
    high, low = np.where(swapped, b, a), np.where(swapped, a, b)
    return high + _near_zero("log1p")(np.exp(np.where(high == low, 0, low - high)))


HEADER = "functions/elementary.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "cos": np.cos,
    "cosh": np.cosh,
    "exp2": np.exp2,
    "expm1": _near_zero("expm1"),
    "log10": np.log10,
    "log1p": _near_zero("log1p"),
    "log2": np.log2,
    "logaddexp": _logaddexp,
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "tan": np.tan,
    "tanh": np.tanh,
    "xlogy": lambda x, y: np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
}
