"""The special functions that CUDA has, and approximations for 16-bit results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import basic, from_scipy

HEADER = "functions/special.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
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
}
