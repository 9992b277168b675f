"""The standard's Fourier transform extension."""

from collections.abc import Callable, Sequence
from typing import Any

from baracuda_core import ops
from baracuda_core.array_api.manipulation import Axes
from baracuda_core.array_api.promotion import Array, as_floating
from baracuda_core.base import dtypes

Lengths = Sequence[int] | None


def _named(function: Callable[..., Array], name: str) -> Callable[..., Array]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The op `fft_{name}`, with the standard's parameters."
    return function


def _along_one(name: str) -> Callable[..., Array]:
    def function(x: Array, /, *, n: Any = None, axis: int = -1, norm: str = "backward") -> Array:
        return getattr(ops, f"fft_{name}")(as_floating(x), n, axis, norm)

    return _named(function, name)


def _along_several(name: str) -> Callable[..., Array]:
    def function(
        x: Array, /, *, s: Lengths = None, axes: Lengths = None, norm: str = "backward"
    ) -> Array:
        return getattr(ops, f"fft_{name}")(as_floating(x), s, axes, norm)

    return _named(function, name)


def _frequencies(name: str) -> Callable[..., Array]:
    def function(n: int, /, *, d: float = 1.0, dtype: Any = None, device: Any = None) -> Array:
        return getattr(ops, f"fft_{name}")(n, d, dtype=dtype or dtypes.float64, device=device)

    return _named(function, name)


def _shift(name: str) -> Callable[..., Array]:
    def function(x: Array, /, *, axes: Axes | None = None) -> Array:
        return getattr(ops, f"fft_{name}")(x, axes)

    return _named(function, name)


fft, ifft, rfft, irfft = map(_along_one, ("fft", "ifft", "rfft", "irfft"))
hfft, ihfft = map(_along_one, ("hfft", "ihfft"))
fftn, ifftn, rfftn, irfftn = map(_along_several, ("fftn", "ifftn", "rfftn", "irfftn"))
fftfreq, rfftfreq = map(_frequencies, ("fftfreq", "rfftfreq"))
fftshift, ifftshift = map(_shift, ("fftshift", "ifftshift"))
