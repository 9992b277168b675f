"""Scores whose last axis is the vocabulary, and parameters with an entry for each row."""

from collections.abc import Mapping
from math import prod
from typing import Any

from baracuda_core.backends.ref import Ref
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks

_MOST_TOKENS = 2**30  # kernels count them in 32 bits


def batch_of(name: str, scores: Spec) -> Shape:
    if not scores.ndim or not 0 < scores.shape[-1] <= _MOST_TOKENS:
        raise checks.bad_shape(name, scores, "have a last axis of 1 to 2^30 tokens")
    return scores.shape[:-1]


def check_per_row(batch: Shape, parameters: Mapping[str, Any], whole: bool = False) -> None:
    checks.shape((), batch, **parameters)
    if whole:
        checks.kind("int", "uint", "bool", **parameters)
    else:
        checks.real(**parameters)


def by_row(value: Any, *more: int) -> Any:
    """A per-row tensor as a vector, followed by axes of sizes `more`. Anything else as it is."""
    return value.reshape(value.size, *more) if isinstance(value, Ref) and value.ndim else value


def flat_rows(scores: Ref) -> Ref:
    return scores.reshape(prod(scores.shape[:-1]), scores.shape[-1])
