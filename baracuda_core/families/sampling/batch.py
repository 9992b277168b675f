"""Scores whose last axis is the vocabulary, and parameters with an entry for each row."""

from collections.abc import Mapping
from math import prod
from typing import Any

from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentTypeError, require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec

_MOST_TOKENS = 2**30  # kernels count them in 32 bits


def batch_of(name: str, scores: Spec) -> Shape:
    require(
        scores.ndim > 0 and 0 < scores.shape[-1] <= _MOST_TOKENS,
        f"'{name}' has shape {scores.shape}; its last axis must hold 1 to 2^30 tokens",
    )
    return scores.shape[:-1]


def check_per_row(batch: Shape, parameters: Mapping[str, Any], whole: bool = False) -> None:
    for name, value in parameters.items():
        if value is None:
            continue
        require(
            value.shape in ((), batch),
            f"'{name}' has shape {value.shape}; it must be one number, or have shape {batch}",
        )
        if not dtypes.can_cast(value.dtype, dtypes.int64 if whole else dtypes.float64):
            wanted = "an integer" if whole else "real"
            raise ArgumentTypeError(f"'{name}' is {value.dtype}; it must be {wanted}")


def by_row(value: Any, *more: int) -> Any:
    """A per-row tensor as a vector, followed by axes of sizes `more`. Anything else as it is."""
    return value.reshape(value.size, *more) if isinstance(value, Ref) and value.ndim else value


def flat_rows(scores: Ref) -> Ref:
    return scores.reshape(prod(scores.shape[:-1]), scores.shape[-1])
