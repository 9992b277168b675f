"""The rows of the reductions that are formulas, and of normalize and renorm."""

from math import inf, isinf, isnan
from typing import Any

from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError, require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.families.map.traits import Rows
from baracuda_core.families.reduce.axes import Dims, reduced_axes, reduced_count, reduced_shape


def norm_order(order: float) -> str | float:
    """As the function `norm` of a formula takes it."""
    return {0: "0", 1: "1", 2: "2", inf: "inf", -inf: "-inf"}.get(order, float(order))


def reduced(input: Spec, dim: Dims, keepdim: bool) -> Rows:
    return Rows(reduced_axes(input, dim) or [0], reduced=reduced_shape(input, dim, keepdim))


def spread(
    input: Spec, dim: Dims, unbiased: bool | None, keepdim: bool, correction: float | None
) -> Rows:
    if isinstance(dim, bool):  # PyTorch's older form, var(input, unbiased)
        require(unbiased is None, "'dim' is a bool, and so stands for 'unbiased'; give that once")
        dim, unbiased = None, dim
    require(unbiased is None or correction is None, "give 'correction' or 'unbiased', not both")
    lost = float(unbiased is not False if correction is None else correction)
    return reduced(input, dim, keepdim)._replace(arguments={"correction": lost})


def vector_norm(x: Spec, ord: float, dim: Dims, keepdim: bool, dtype: DType | None) -> Rows:
    require(not isnan(ord), "'ord' cannot be NaN")
    if dtype and (dtype.kind != x.dtype.kind or dtypes.promote_types(dtype, x.dtype) is not dtype):
        raise ArgumentTypeError(f"'dtype' is {dtype}; use {x.dtype} or a wider one of its kind")
    if (ord < 0 or isinf(ord)) and reduced_count(x, dim) == 0:
        raise ArgumentValueError(f"'x' has shape {x.shape}; an empty axis has no {ord} norm")
    return reduced(x, dim, keepdim)._replace(arguments={"ord": norm_order(ord)})


def normalize(input: Spec, dim: Dims, arguments: dict[str, Any]) -> Rows:
    return Rows(reduced_axes(input, dim) or [0], arguments={"p": norm_order(arguments["p"])})


def renorm(input: Spec, dim: int, maxnorm: float, arguments: dict[str, Any]) -> Rows:
    checks.min_rank(2, input=input)
    checks.positive(p=arguments["p"])
    checks.at_least(0, maxnorm=maxnorm)
    others = geometry.replaced((*range(input.ndim),), geometry.axis(dim, input.ndim))
    return Rows(others, arguments={"p": norm_order(arguments["p"])})
