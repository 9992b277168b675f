"""Roundings that the compiler must keep."""

from collections.abc import Callable
from typing import Any

import numpy as np

HEADER = "functions/precision.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "round_to_f32": lambda x: np.asarray(x, np.float32).astype(np.float64),
    "rounded_product": np.multiply,
}
