"""var and std, in one pass. The trait `root` tells them apart."""

from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families.reduce.axes import (
    Dims,
    reduced_axes,
    reduced_count,
    reduced_shape,
    with_kept_axes,
)
from baracuda_core.ir.reducers import MOMENTS
from baracuda_core.schedules.formulas import reduce


def _settle(dim: Dims, unbiased: bool | None, correction: float | None) -> tuple[Dims, float]:
    """The axes, and the degrees of freedom that are lost."""
    if isinstance(dim, bool):  # PyTorch's older form, var(input, unbiased)
        require(unbiased is None, "'dim' is a bool, and so stands for 'unbiased'; give that once")
        dim, unbiased = None, dim
    require(unbiased is None or correction is None, "give 'correction' or 'unbiased', not both")
    return dim, float(unbiased is not False) if correction is None else correction


def infer(
    input: Spec, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Spec, Spec, Spec]:
    dim, _ = _settle(dim, unbiased, correction)
    shape, wide = reduced_shape(input, dim, keepdim), input.dtype.wide
    return Spec(shape, input.dtype.real), Spec(shape, wide), Spec(shape, wide.real)


def plan(p: Builder, op: Op, input: Ref, arguments: dict[str, Any], outputs: list[Any]) -> None:
    dim, lost = _settle(arguments["dim"], arguments["unbiased"], arguments["correction"])
    finish = "v = m2 / real(freedom); y = sqrt(v) if root else v; y, mean, y"
    values = {"freedom": max(reduced_count(input, dim) - lost, 0.0), "root": op.traits["root"]}
    reduce(p, MOMENTS, "x", reduced_axes(input, dim), outputs, finish, x=input, **values)


def gradient(
    ops: Ops,
    op: Op,
    grad: Value,
    input: Value,
    dim: Dims,
    unbiased: bool | None,
    correction: float | None,
    mean: Value,
    spread: Value,
) -> Any:
    dim, lost = _settle(dim, unbiased, correction)
    slope = "0 if y == 0 else g / y" if op.traits["root"] else "2 * g"
    scale = ops.map(
        f"({slope}) / maximum(n - lost, 0)",
        spread.dtype,
        g=grad,
        y=spread,
        n=reduced_count(input, dim),
        lost=lost,
    )
    scale, mean = (with_kept_axes(value, input, dim) for value in (scale, mean))
    return ops.map("(x - mean) * scale", input.dtype, x=input, mean=mean, scale=scale)
