"""The `reduction` argument of the losses."""

from math import prod
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import elementwise, reduce


def reduction_of(arguments: dict[str, Any], *also: str) -> str:
    """PyTorch's deprecated `size_average` and `reduce` win where either is given."""
    average, reduces = arguments.get("size_average"), arguments.get("reduce")
    if average is not None or reduces is not None:
        return "none" if reduces is False else "sum" if average is False else "mean"
    reduction: str = arguments["reduction"]
    if reduction not in (known := ("none", "mean", "sum", *also)):
        raise ArgumentValueError(f"'reduction' is {reduction!r}; use one of {known}")
    return reduction


def loss_spec(reduction: str, shape: Shape, dtype: DType) -> Spec:
    return Spec(shape if reduction == "none" else (), dtype.real if dtype.inexact else float32)


def divisor_of(reduction: str, shape: Shape) -> int:
    return prod(shape) if reduction == "mean" else 1


def write_loss(
    p: Builder, formula: str, shape: Shape, reduction: str, output: Ref, /, **values: Any
) -> None:
    """Reduces the formula over `shape`, to which its values broadcast."""
    if reduction == "none":
        elementwise(p, formula, output.reshape(*shape), output.dtype.wide, **values)
    else:
        values["divisor"] = divisor_of(reduction, shape)
        axes, wide = range(len(shape)), output.dtype.wide
        reduce(p, SUM, formula, axes, output, "total / divisor", wide, **values)
