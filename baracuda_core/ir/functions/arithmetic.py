"""Signs, rounding, division and powers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import Array


def _is_integer(*values: Any) -> bool:
    return np.result_type(*values).kind in "biu"


def _sign(x: Any) -> Any:
    if np.iscomplexobj(x):
        return np.sign(x)
    return np.subtract(np.greater(x, 0), np.less(x, 0), dtype=np.int8).astype(np.result_type(x))


def _complex(re: Any, im: Any) -> Array:
    """re + 1j * im would turn an infinite part into NaN."""
    result = np.empty(np.broadcast(re, im).shape, np.result_type(re, im, np.complex64))
    result.real, result.imag = re, im
    return result


def _trunc_divide(a: Any, b: Any) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b) if _is_integer(a, b) else np.trunc(np.divide(a, b))


def _pow(base: Any, exponent: Any) -> Any:
    if np.result_type(base, exponent).kind == "c":
        wide = np.power(base, exponent, dtype=np.complex128)
        return wide.astype(np.result_type(base, exponent))
    if not _is_integer(base, exponent):
        # Given a lone 0.5, NumPy takes a square root, which differs at -inf and -0.
        power = np.power(base, exponent)
        return np.where(np.isinf(base) & (exponent == 0.5), np.inf, power)
    negative = np.less(exponent, 0)
    power = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, power)


HEADER = "functions/arithmetic.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "ceil": np.ceil,
    "complex": _complex,
    "floor": np.floor,
    "floor_divide": np.floor_divide,
    "fmin": np.fmin,
    "fmod": np.fmod,
    "imag": np.imag,
    "isfinite": np.isfinite,
    "isinf": np.isinf,
    "pow": _pow,
    "remainder": np.remainder,
    "rint": np.rint,
    "sign": _sign,
    "signbit": np.signbit,
    "trunc": np.trunc,
    "trunc_divide": _trunc_divide,
}
