"""Checks of a product's arguments, which name the one at fault."""

from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.spec import Spec


def require_same_dtype(input: Spec, /, **others: Spec | None) -> None:
    for name, other in others.items():
        if other and other.dtype is not input.dtype:
            raise ArgumentTypeError(f"'{name}' is {other.dtype}; convert it to {input.dtype}")


def require_dtype(allowed: tuple[DType, ...], **given: Spec | DType | None) -> None:
    for name, value in given.items():
        if (dtype := value.dtype if isinstance(value, Spec) else value) and dtype not in allowed:
            raise ArgumentTypeError(f"'{name}' is {dtype}; use {' or '.join(map(str, allowed))}")


def require_row(length: int, **given: Spec | None) -> None:
    for name, row in given.items():
        if row and row.shape != (length,):
            raise ArgumentValueError(f"'{name}' has shape {row.shape}; it must be ({length},)")
