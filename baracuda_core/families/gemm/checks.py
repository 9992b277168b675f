"""Checks of a product's arguments, which name the one at fault."""

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Number, Spec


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


def require_broadcasts(shape: Shape, **terms: Spec | None) -> None:
    for name, term in terms.items():
        if term and geometry.broadcast_shapes(result=shape, **{name: term.shape}) != shape:
            raise ArgumentValueError(f"'{name}' has shape {term.shape}, larger than {shape}")


def require_real(**scalars: Spec | Number | None) -> None:
    for name, scalar in scalars.items():
        if scalar and scalar.dtype.kind == "complex":
            raise ArgumentTypeError(f"'{name}' is complex, but the matrices are not")


def product_shape(rank: int, **operands: Spec) -> Shape:
    """Of two operands that have `rank` axes each, and do not broadcast."""
    (first, a), (second, b) = operands.items()
    for name, operand in operands.items():
        if operand.ndim != rank:
            raise ArgumentValueError(f"'{name}' has shape {operand.shape}; it needs {rank} axes")
    if (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
        sizes = ", ".join(map(str, (*a.shape[:-2], a.shape[-1])))
        raise ArgumentValueError(
            f"'{second}' has shape {b.shape}; for '{first}' {a.shape} it must be ({sizes}, N)"
        )
    return (*a.shape[:-1], b.shape[-1])
