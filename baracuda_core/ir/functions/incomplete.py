"""The regularised incomplete gamma and beta functions, and their densities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import from_scipy, in_float64

_xlogy = from_scipy("xlogy")


@in_float64
def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(_xlogy(a - 1, x) - x - from_scipy("gammaln")(a))


@in_float64
def _beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(_xlogy(a - 1, x) + from_scipy("xlog1py")(b - 1, -x) - from_scipy("betaln")(a, b))


HEADER = "functions/incomplete.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "beta_density": _beta_density,
    "betainc": in_float64(from_scipy("betainc")),
    "gamma_density": _gamma_density,
    "igamma": from_scipy("gammainc"),
    "igammac": from_scipy("gammaincc"),
}
