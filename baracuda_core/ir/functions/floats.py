"""Functions whose point is the floating-point format."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

_BEYOND_ANY_EXPONENT = 4096
_SPLITTER = 2.0**27 + 1


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """The rounded sum and its error."""
    total = np.add(a, b)
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _add_to_odd(a: Any, b: Any) -> Any:
    total, error = _two_sum(a, b)
    even = total.view(f"u{total.itemsize}") & 1 == 0
    return np.where(even & (np.abs(error) > 0), np.nextafter(total, error * np.inf), total)


def _halves(x: Any) -> tuple[Any, Any]:
    """Two float64 of 26 bits each, whose products are exact."""
    high = x * _SPLITTER - (x * _SPLITTER - x)
    return high, x - high


def _fma(a: Any, b: Any, c: Any) -> Any:
    """NumPy has none. In float64 it is Boldo and Melquiond's sum of three with rounding to odd."""
    if np.result_type(a, b, c) == np.float32:
        return _add_to_odd(np.multiply(a, b, dtype=np.float64), c).astype(np.float32)
    product, (a1, a2), (b1, b2) = a * b, _halves(a), _halves(b)
    lost = ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2
    total, error = _two_sum(product, c)
    rest = _add_to_odd(error, lost)
    return np.where(np.isfinite(rest) & (rest != 0), total + rest, total)


def _ldexp(x: Any, exponent: Any) -> Any:
    whole = np.trunc(exponent)
    steps = np.nan_to_num(np.clip(whole, -_BEYOND_ANY_EXPONENT, _BEYOND_ANY_EXPONENT))
    fraction = np.where(np.isinf(exponent), exponent, exponent - whole)
    return np.ldexp(x * np.exp2(fraction), steps.astype(np.int32))


def _reduce_precision(x: Any, exponent_bits: Any, mantissa_bits: Any) -> Any:
    x = np.asarray(x)
    info, bits = import_module("ml_dtypes").finfo(x.dtype), x.view(f"u{x.itemsize}")
    size, bias = bits & (1 << info.bits - 1) - 1, info.maxexp - 1
    sign, infinity = bits ^ size, 2 * bias + 1 << info.nmant
    is_nan = size > infinity
    if (dropped := info.nmant - int(mantissa_bits)) > 0:
        size = size + ((1 << dropped - 1) - 1) + (size >> dropped & 1) >> dropped << dropped
    if exponent_bits < info.nexp:
        reach, exponent = (1 << int(exponent_bits) - 1) - 1, size >> info.nmant
        size = np.where(exponent > bias + reach, infinity, size * (exponent > bias - reach))
    return np.where(is_nan, bits, sign | size).view(x.dtype)


HEADER = "functions/floats.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add_to_odd": _add_to_odd,
    "exponent_of": lambda x: np.frexp(x)[1],
    "fma": _fma,
    "ldexp": _ldexp,
    "mantissa_of": lambda x: np.frexp(x)[0],
    "nextafter": lambda x, towards: np.where(x == towards, towards, np.nextafter(x, towards)),
    "reduce_precision": _reduce_precision,
}
