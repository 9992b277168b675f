"""The functions that every map and reduce kernel has at hand."""

from collections.abc import Callable
from typing import Any

import numpy as np

HEADER = "math.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "conj": np.conj,
    "copysign": np.copysign,
    "divide_with": lambda a, b, _: np.divide(a, b),
    "exp": np.exp,
    "exp_approx": np.exp,
    "fmax": np.fmax,
    "hypot": np.hypot,
    "isnan": np.isnan,
    "log": np.log,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "real": np.real,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "unit_interval": lambda bits: (bits >> 8).astype(np.float32) * np.float32(2**-24),
}
