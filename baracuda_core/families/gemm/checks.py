"""Checks of a product's arguments, which name the one at fault."""

from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import Spec


def require_dtype(allowed: tuple[DType, ...], **given: Spec | DType | None) -> None:
    for name, value in given.items():
        if (dtype := value.dtype if isinstance(value, Spec) else value) and dtype not in allowed:
            raise ArgumentTypeError(f"'{name}' is {dtype}; use {' or '.join(map(str, allowed))}")
