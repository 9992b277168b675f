"""Bessel functions of orders 0 and 1, and Airy's Ai."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_core.ir.functions import from_scipy, in_float64

_AIRY_REACH = 2.0**20  # of SciPy's
_HANKEL_FROM = 25  # where 20 terms of Hankel's expansion are exact to the last place


def _oscillating(kind: str, order: int) -> Callable[..., Any]:
    """SciPy's rounds the phase, x - pi / 4, which leaves no digit of it for a large x."""

    def twin(x: Any) -> Any:
        value = np.array(from_scipy(f"{kind}{order}")(x))
        far = (np.abs(x) if kind == "j" else x) >= _HANKEL_FROM
        size, series = np.abs(x[far]), 1
        for k in range(20, 0, -1):
            series = 1 + series * (1j * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k) / size)
        hankel = series * (1 - 1j) * np.exp(1j * size) * (-1j * np.sign(x[far])) ** order
        value[far] = (hankel.real if kind == "j" else hankel.imag) / np.sqrt(np.pi) / np.sqrt(size)
        return value

    return in_float64(twin)


def _unscaled(name: str) -> Callable[..., Any]:
    def growing(x: Any) -> Any:
        x = np.clip(x, -1000, 1000)
        half = np.exp(np.abs(x) / 2)  # e^x overflows before I does
        return half * from_scipy(name)(x) * half

    return in_float64(growing)


@in_float64
def _airy_ai(z: Any) -> Any:
    root = np.sqrt(np.abs(z))
    leading = np.where(z > 0, 0, np.cos(2 / 3 * z * root + np.pi / 4) / np.sqrt(np.pi * root))
    return np.where(np.abs(z) < _AIRY_REACH, from_scipy("airy")(z)[0], leading)


HEADER = "functions/bessel.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "airy_ai": _airy_ai,
    "bessel_i0": _unscaled("i0e"),
    "bessel_i1": _unscaled("i1e"),
    **{f"bessel_{kind}{n}": _oscillating(kind, n) for kind in "jy" for n in (0, 1)},
    **{f"bessel_{name}": from_scipy(name) for name in ("i0e", "i1e", "k0", "k0e", "k1", "k1e")},
}
