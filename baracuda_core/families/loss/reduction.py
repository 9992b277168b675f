"""The `reduction` argument of the losses."""

from typing import Any

from baracuda_core.errors import ArgumentValueError


def reduction_of(arguments: dict[str, Any]) -> str:
    """PyTorch's deprecated `size_average` and `reduce` win where either is given."""
    average, reduces = arguments.get("size_average"), arguments.get("reduce")
    if average is not None or reduces is not None:
        return "none" if reduces is False else "sum" if average is False else "mean"
    reduction: str = arguments["reduction"]
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentValueError(f"'reduction' is {reduction!r}; use 'none', 'mean' or 'sum'")
    return reduction
