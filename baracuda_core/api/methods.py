"""The operators and NumPy's methods of an array, made from the array API's functions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from baracuda_core import array_api
from baracuda_core.array_api import comparison, promotion
from baracuda_core.array_api.promotion import NUMBERS
from baracuda_core.base import dtypes
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.catalog.signature import is_tensor

Method = Callable[..., Any]
_SYNONYMS = {"dim": "axis", "keepdim": "keepdims", "ddof": "correction"}
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", array_api.__array_api_version__)


def namespace(x: Any, /, *, api_version: str | None = None) -> Any:
    if api_version not in _VERSIONS:
        raise ArgumentValueError(f"'api_version' is {api_version!r}; the latest is {_VERSIONS[-1]}")
    return array_api


def sizes(given: Sequence[Any]) -> Any:
    """Of a method that takes them in a list, or one by one."""
    return given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given


def _operand(x: Any, other: Any) -> Any:
    if type(other) is type(x) or isinstance(other, NUMBERS):
        return other
    if isinstance(other, list | tuple | range):
        return array_api.asarray(other, device=x.device)
    if hasattr(type(other), "__dlpack__"):
        return other
    return x.trace.traced(other) if hasattr(x, "trace") and is_tensor(other) else NotImplemented


def operators(op: str, compute: Method = promotion.binary) -> tuple[Method, Method, Method]:
    """`x + y`, `y + x` and `x += y`."""

    def plain(x: Any, other: Any, /) -> Any:
        return y if (y := _operand(x, other)) is NotImplemented else compute(op, x, y)

    def reflected(x: Any, other: Any, /) -> Any:
        return y if (y := _operand(x, other)) is NotImplemented else compute(op, y, x)

    def in_place(x: Any, other: Any, /) -> Any:
        return y if (y := _operand(x, other)) is NotImplemented else compute(op, x, y, out=x)

    return plain, reflected, in_place


def relation(op: str) -> Method:
    plain = operators(op, comparison.compare)[0]

    def method(x: Any, other: Any, /) -> Any:
        if op in ("eq", "ne") and isinstance(other, str | bytes | None):
            return array_api.full_like(x, op == "ne", dtype=dtypes.bool_)
        return plain(x, other)

    return method


def reduction(function: Method) -> Method:
    def method(x: Any, /, axis: Any = None, keepdims: bool = False, **options: Any) -> Any:
        respelt = {_SYNONYMS.get(name, name): v for name, v in options.items() if v is not None}
        return partial(function, axis=axis, keepdims=keepdims)(x, **respelt)

    method.__doc__ = function.__doc__
    return method
