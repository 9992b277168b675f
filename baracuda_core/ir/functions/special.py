"""The error and gamma functions, and their kin."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import basic, from_scipy


def _trigamma(x: Any) -> Any:
    x = np.asarray(x, np.float64)
    series = from_scipy("zeta")(2, np.where(x < 0, 1 - x, x))
    return np.where(x < 0, (np.pi / np.sin(np.pi * (x - np.rint(x)))) ** 2 - series, series)


def _tetragamma(x: Any) -> Any:
    x = np.asarray(x, np.float64)
    series, angle = -2 * from_scipy("zeta")(3, np.where(x < 0, 1 - x, x)), np.pi * (x - np.rint(x))
    return np.where(x < 0, series - 2 * np.cos(angle) * (np.pi / np.sin(angle)) ** 3, series)


HEADER = "functions/special.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "digamma": from_scipy("digamma"),
    "erf": from_scipy("erf"),
    "erfc": from_scipy("erfc"),
    "erfcx": from_scipy("erfcx"),
    "erfinv": from_scipy("erfinv"),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, from_scipy("gammaln")(x)),
    "normal_cdf": from_scipy("ndtr"),
    "normal_cdf_approx": from_scipy("ndtr"),
    "normcdfinv": from_scipy("ndtri"),
    "reciprocal_approx": np.reciprocal,
    "sigmoid_approx": basic.FUNCTIONS["sigmoid"],
    "sinpi": lambda x: np.sin(np.pi * (x - np.rint(x))) * (1 - 2 * (np.rint(x) % 2)),
    "tanh_approx": np.tanh,
    "tetragamma": _tetragamma,
    "trigamma": _trigamma,
}
