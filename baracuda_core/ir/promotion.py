"""The types of a function's arguments and result. A Python number takes the type of its company."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType, bool_, float32, float64, int32, int64, uint64
from baracuda_core.base.errors import RegistryError
from baracuda_core.ir import functions, nodes
from baracuda_core.ir.nodes import Node

_LOGICAL = {"and", "or", "not"}
_TESTS = {"eq", "ne", "lt", "le", "gt", "ge", "isnan", "isinf", "isfinite", "signbit", *_LOGICAL}
_COUNTING = {"add", "sub", "mul", "neg", "lshift", "rshift"}  # a bool is 0 or 1 to them
_OF_INTEGERS_TOO = {
    *("abs", "sign", "conj", "real", "imag", "maximum", "minimum", "clz", "population_count"),
    *("floor_divide", "trunc_divide", "fmod", "remainder", "pow", "gcd"),
    *("bit_and", "bit_or", "bit_xor", "bit_not", *_COUNTING, *_TESTS),
}
# Their arguments keep their own types. The result's is the first's, unless it is given.
_UNPROMOTED: dict[str, DType | None] = {
    **dict.fromkeys(("integer_pow", "shift_left", "shift_right", "gamma_variate", "nextafter")),
    **dict.fromkeys(("shift_right_logical", "reduce_precision")),
    "exponent_of": int32,
    "unit_interval": float32,
    "unit_interval64": float64,
    "round_to_f32": float64,
    "open_interval": float32,
    "up_to": int64,
}


def _joined(a: DType, b: DType) -> DType:
    return uint64 if uint64 in (a, b) and "int" in (a.kind, b.kind) else dtypes.promote_types(a, b)


def _holds(dtype: DType, number: int) -> bool:
    least = -(2 ** (8 * dtype.itemsize - 1)) if dtype.kind == "int" else 0
    return bool(least <= number < least + 2 ** (8 * dtype.itemsize))


def common(values: Sequence[Any], real: DType) -> DType:
    """`real` is the type of a float that meets only integers."""
    found = bool_
    for value in values:
        if isinstance(value, Node):
            found = _joined(found, value.dtype.wide)
    for value in values:
        if isinstance(value, float | complex):
            found = found if found.inexact else real
            found = found.complex if isinstance(value, complex) else found
        elif type(value) is int and not found.inexact:
            found = int32 if found is bool_ else found
            found = found if _holds(found, value) else uint64 if value >= 2**63 else int64
    return found


def typed(value: Any, dtype: DType) -> Node:
    if isinstance(value, Node):
        return nodes.cast(value, dtype)
    if not isinstance(value, int | float | complex):
        raise RegistryError(f"a formula computes with {value!r}, which is no number")
    return nodes.constant(value, dtype)


def alone(value: Any, real: DType) -> Node:
    return value if isinstance(value, Node) else typed(value, common([value], real))


def call(name: str, values: Sequence[Any], real: DType) -> Node:
    functions.lookup(name)
    if name in _UNPROMOTED:
        args = [alone(value, real) for value in values]
        dtype = _UNPROMOTED[name] or args[0].dtype
        wider = name == "open_interval" and args[0].dtype is uint64
        return nodes.apply(name, float64 if wider else dtype, *args)
    dtype = bool_ if name in _LOGICAL else common(values, real)
    if name not in _OF_INTEGERS_TOO and not dtype.inexact:
        dtype = real
    elif name in _COUNTING and dtype is bool_:
        dtype = int32
    special = {"abs": dtype.real, "real": dtype.real, "imag": dtype.real, "complex": dtype.complex}
    result = bool_ if name in _TESTS else special.get(name, dtype)
    return nodes.apply(name, result, *(typed(value, dtype) for value in values))
