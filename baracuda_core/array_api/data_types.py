"""What the standard asks about dtypes."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from baracuda_core.array_api.promotion import promoted, result_type
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, as_dtype
from baracuda_core.base.errors import ArgumentValueError

_KINDS = {
    "bool": {"bool"},
    "signed integer": {"int"},
    "unsigned integer": {"uint"},
    "integral": {"int", "uint"},
    "real floating": {"float"},
    "complex floating": {"complex"},
    "numeric": {"int", "uint", "float", "complex"},
}
STANDARD = [d for d in dtypes.ALL if d.kind != "float" or d.itemsize >= 4]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes the dtype, or the array's, to `to`."""
    source, target = result_type(from_), as_dtype(to)
    return promoted(source, target) is target


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of a complex one's parts."""
    if not (dtype := result_type(type).real).inexact:
        raise ArgumentValueError(f"finfo: {dtype} is not a floating-point dtype")
    found = import_module("ml_dtypes").finfo(dtype.numpy)
    limits = found.eps, found.max, found.min, found.smallest_normal
    return FloatInfo._make((found.bits, *map(float, limits), dtype))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    if not isdtype(dtype := result_type(type), "integral"):
        raise ArgumentValueError(f"iinfo: {dtype} is not an integer dtype")
    found = np.iinfo(dtype.numpy)
    return IntegerInfo(found.bits, found.max, found.min, dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether it is that dtype, is of the kind of that name, or is either of a tuple's."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentValueError(f"isdtype: 'kind' is {kind!r}; use one of {', '.join(_KINDS)}")
    return as_dtype(dtype).kind in _KINDS[kind]
