"""The error and gamma functions, and their kin."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def _scipy(name: str) -> Callable[..., Any]:
    """Imported on first use, which a process that only launches kernels never reaches."""
    return lambda *arguments: getattr(import_module("scipy.special"), name)(*arguments)


HEADER = "functions/special.cuh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": _scipy("erf"),
    "erfc": _scipy("erfc"),
    "erfinv": _scipy("erfinv"),
    "lgamma": _scipy("gammaln"),
}
