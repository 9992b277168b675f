"""The `reduction` argument of the losses."""

from collections.abc import Sequence
from math import prod
from typing import Any

from baracuda_core.base.geometry import Shape
from baracuda_core.families import checks
from baracuda_core.families.map.traits import Rows


def reduction_of(arguments: dict[str, Any], *also: str) -> str:
    """PyTorch's deprecated `size_average` and `reduce` win where either is given."""
    average, reduces = arguments.get("size_average"), arguments.get("reduce")
    if average is not None or reduces is not None:
        return "none" if reduces is False else "sum" if average is False else "mean"
    reduction: str = arguments["reduction"]
    checks.one_of(("none", "mean", "sum", *also), reduction=reduction)
    return reduction


def losses(reduction: str, samples: Shape, axes: Sequence[int], **more: Any) -> Rows:
    """A loss for each of the `samples`, from the row along `axes`; or their sum or mean."""
    count = prod(samples) if reduction == "mean" and not more.get("weighted") else 1
    reduced = samples if axes else None
    return Rows(axes, reduced=reduced, total=reduction != "none", over=count, **more)
