"""rope_tables. Pair i turns by base^(-2i / dim) a position, before any rescaling."""

from collections.abc import Callable
from math import ceil, floor, log, pi, sqrt
from types import SimpleNamespace
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.constants import constant_vector
from baracuda_core.ir.operands import Position
from baracuda_core.schedules.formulas import elementwise

# From the arguments and the plain frequencies: the rescaled ones, and the tables' amplitude.
Rescaled = tuple[list[float], float]


def _slowed(frequency: float, factor: float, share: float) -> float:
    """The frequency as it is where `share` is 0, and divided by `factor` where it is 1."""
    share = min(max(share, 0), 1)
    return frequency * (1 - share + share / factor)


def _linear(a: Any, frequencies: list[float]) -> Rescaled:
    return [f / a.factor for f in frequencies], 1


def _llama3(a: Any, frequencies: list[float]) -> Rescaled:
    """Slows the pairs that turn only a few times within the original length."""
    band = a.high_freq_factor - a.low_freq_factor
    turns = [a.original_length * f / (2 * pi) for f in frequencies]
    shares = [(a.high_freq_factor - count) / band for count in turns]
    return [_slowed(f, a.factor, share) for f, share in zip(frequencies, shares)], 1


def _yarn(a: Any, frequencies: list[float]) -> Rescaled:
    """The same, but linear in the pair's index between those that turn beta times."""
    fast, slow = (
        a.dim / 2 * log(a.original_length / (2 * pi * turns), a.base)
        for turns in (a.beta_fast, a.beta_slow)
    )
    if a.truncate:
        fast, slow = floor(fast), ceil(slow)
    fast, slow = max(fast, 0), min(slow, a.dim - 1)
    slowed = [
        _slowed(f, a.factor, (i - fast) / (slow - fast or 1e-3)) for i, f in enumerate(frequencies)
    ]
    return slowed, 1 + 0.1 * log(max(a.factor, 1))


def _longrope(a: Any, frequencies: list[float]) -> Rescaled:
    divisors = a.long_factor if a.length > a.original_length else a.short_factor
    amplitude = sqrt(1 + log(max(a.factor, 1), a.original_length))
    return [f / d for f, d in zip(frequencies, divisors)], amplitude


_SCALINGS: dict[str | None, Callable[[Any, list[float]], Rescaled]] = {
    None: _linear,
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}


def infer(arguments: dict[str, Any]) -> tuple[Spec, Spec]:
    a = SimpleNamespace(**arguments)
    checks.one_of(_SCALINGS, scaling=a.scaling)
    checks.at_least(0, length=a.length, dim=a.dim)
    require(a.dim % 2 == 0, "'dim' must be even")
    require(a.base > 1, "'base' must exceed 1")
    checks.positive(factor=a.factor, beta_fast=a.beta_fast, beta_slow=a.beta_slow)
    require(a.scaling or a.factor == 1, "'factor' needs a 'scaling'")
    require(
        a.high_freq_factor > a.low_freq_factor, "'high_freq_factor' must exceed 'low_freq_factor'"
    )
    if a.scaling not in (None, "linear"):
        require((a.original_length or 0) > 1, f"{a.scaling} needs an 'original_length' above 1")
    for name in ("short_factor", "long_factor") if a.scaling == "longrope" else ():
        divisors = arguments[name] or ()
        valid = len(divisors) == a.dim // 2 and all(d > 0 for d in divisors)
        require(valid, f"'{name}' needs a positive number for each of the {a.dim // 2} pairs")
    return Spec((a.length, a.dim // 2), a.dtype), Spec((a.length, a.dim // 2), a.dtype)


def plan(p: Builder, arguments: dict[str, Any], cos: Ref, sin: Ref) -> None:
    a = SimpleNamespace(**arguments)
    plain = [a.base ** (-i / a.dim) for i in range(0, a.dim, 2)]
    frequencies, amplitude = _SCALINGS[a.scaling](a, plain)
    # In f32, the angle at position 100,000 would be off by 0.004.
    elementwise(
        p,
        "angle = cast(at) * frequency; amplitude * cos(angle), amplitude * sin(angle)",
        [cos, sin],
        dtypes.float64,
        at=Position(cos.shape, 0),
        frequency=constant_vector(p, frequencies, dtypes.float64),
        amplitude=amplitude if a.attention_factor is None else a.attention_factor,
    )
