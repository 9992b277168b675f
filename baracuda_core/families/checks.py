"""Checks of an op's arguments. Each takes what is allowed, then the arguments by name, and passes
over those that are None: `checks.dtype(x.dtype, weight=weight, bias=bias)`.

A message is made only when it is raised. Sizes may be symbolic, so ranks are compared first, and no
size is hashed.
"""

from collections.abc import Collection, Iterable
from types import EllipsisType
from typing import Any

from baracuda_core.backends.faults import Fault
from baracuda_core.base.dtypes import DType, Kind, int32, int64
from baracuda_core.base.errors import ArgumentTypeError, ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Number, Spec
from baracuda_core.ir.functions import Array

# A string stands for an axis of any size, and `...` in first place for any leading axes.
Pattern = tuple[int | str | EllipsisType, ...]
Operand = Spec | Number | None

_KINDS = {
    "bool": "bool",
    "uint": "an unsigned integer",
    "int": "a signed integer",
    "float": "floating point",
    "complex": "complex",
}


def _either(choices: Iterable[object]) -> str:
    *others, last = dict.fromkeys(map(str, choices))
    return f"{', '.join(others)} or {last}" if others else last


def bad_shape(name: str, tensor: Spec | Number, rule: str) -> ArgumentValueError:
    return ArgumentValueError(f"'{name}' has shape {tensor.shape}; it must {rule}")


def bad_value(name: str, value: object, rule: str) -> ArgumentValueError:
    return ArgumentValueError(f"'{name}' is {value!r}; it must {rule}")


def rank(*allowed: int, **tensors: Operand) -> None:
    for name, tensor in tensors.items():
        if tensor and len(tensor.shape) not in allowed:
            noun = "axis" if allowed[-1] == 1 else "axes"
            raise bad_shape(name, tensor, f"have {_either(allowed)} {noun}")


def min_rank(least: int, /, **tensors: Operand) -> None:
    for name, tensor in tensors.items():
        if tensor and len(tensor.shape) < least:
            noun = "axis" if least == 1 else "axes"
            raise bad_shape(name, tensor, f"have at least {least} {noun}")


def _matches(sizes: Shape, pattern: Pattern) -> bool:
    if pattern and pattern[0] is ...:
        pattern = pattern[1:]
        sizes = sizes[max(len(sizes) - len(pattern), 0) :]
    return len(sizes) == len(pattern) and all(
        isinstance(wanted, str) or size == wanted for size, wanted in zip(sizes, pattern)
    )


def shape(*allowed: Pattern, **tensors: Operand) -> None:
    for name, tensor in tensors.items():
        if tensor and not any(_matches(tensor.shape, pattern) for pattern in allowed):
            texts = (str(each).replace("'", "").replace("Ellipsis", "...") for each in allowed)
            raise bad_shape(name, tensor, f"be {_either(texts)}")


def axes(*allowed: str, **tensors: Operand) -> None:
    """The rank, by the names of the axes: `axes("batch, heads, size", q=q)`."""
    for name, tensor in tensors.items():
        if tensor and all(len(tensor.shape) != names.count(",") + 1 for names in allowed):
            raise bad_shape(name, tensor, f"be {_either(f'({names})' for names in allowed)}")


def broadcasts(target: Shape, /, **tensors: Operand) -> None:
    for name, tensor in tensors.items():
        if tensor and (
            len(tensor.shape) > len(target)
            or any(n != 1 and n != m for n, m in zip(tensor.shape[::-1], target[::-1]))
        ):
            raise bad_shape(name, tensor, f"broadcast to {target}")


def last_axis_multiple(factor: int, /, **tensors: Spec) -> None:
    for name, tensor in tensors.items():
        if not tensor.shape or tensor.shape[-1] % factor != 0:
            raise bad_shape(name, tensor, f"have a last axis that is a multiple of {factor}")


def dtype(*allowed: DType, **given: Operand | DType) -> None:
    for name, value in given.items():
        if value and (found := getattr(value, "dtype", value)) not in allowed:
            raise ArgumentTypeError(f"'{name}' is {found}; it must be {_either(allowed)}")


def indices(**given: Operand) -> None:
    dtype(int32, int64, **given)


def subscripts(**given: Spec) -> None:
    """Indices into a tensor, of any integers. As in PyTorch, none at all may have any dtype."""
    for name, index in given.items():
        if index.dtype.kind not in ("int", "uint") and index.size != 0:
            raise ArgumentTypeError(f"'{name}' is {index.dtype}; it must hold integers")


def kind(*allowed: Kind, **given: Operand) -> None:
    for name, value in given.items():
        if value and value.dtype.kind not in allowed:
            wanted = _either(_KINDS[each] for each in allowed)
            raise ArgumentTypeError(f"'{name}' is {value.dtype}; it must be {wanted}")


def real(**given: Operand) -> None:
    for name, value in given.items():
        if value and value.dtype.kind == "complex":
            raise ArgumentTypeError(f"'{name}' is complex; it must be real")


def one_of(allowed: Collection[Any], /, **values: Any) -> None:
    """None is a value like any other here."""
    for name, value in values.items():
        if value not in allowed:
            raise bad_value(name, value, f"be {_either(map(repr, allowed))}")


def positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value > 0:
            raise bad_value(name, value, "be positive")


def at_least(least: float, /, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not value >= least:
            raise bad_value(name, value, f"be at least {least}")


def within(low: float, high: float, /, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not low <= value <= high:
            raise bad_value(name, value, f"lie in [{low}, {high}]")


def divides(total: int, what: str, /, **values: int) -> None:
    for name, value in values.items():
        if value < 1 or total % value != 0:
            raise bad_value(name, value, f"divide the {total} {what}")


def dynamic_size(**sizes: int | None) -> None:
    """A symbolic size that depends on the data cannot be compared."""
    at_least(0, **{name: size for name, size in sizes.items() if type(size) is int})


def host_indices(values: Array, end: int, fault: Fault, start: int = 0) -> None:
    """A NumPy function's check of data that must lie in [start, end)."""
    if (bad := values[(values < start) | (values >= end)]).size:
        raise fault.exception(bad[0])


def per_axis(rank: int, least: int | None, /, **given: Any) -> list[tuple[Any, ...]]:
    """Each argument with an entry for every axis. One entry stands for all."""
    found = []
    for name, value in given.items():
        entries = value if isinstance(value, tuple) else (value,)
        if len(entries) not in (1, rank):
            raise bad_value(name, value, f"have one entry, or one for each of {rank} axes")
        if least is not None and any(not n >= least for n in entries if n is not None):
            raise bad_value(name, value, f"be at least {least} on each axis")
        found.append(entries * (rank // len(entries)))
    return found
