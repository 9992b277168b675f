"""Arguments of kernels and library calls, laid out as C lays them out.

A planner passes a Ref or None for a pointer, an int for an i64, a bool, `struct(...)` for a struct,
and `i32(...)`, `f32(...)` or `number(...)` for the rest.
"""

from collections.abc import Iterable, Sequence
from struct import pack
from typing import Any, NamedTuple

from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Number

# What fills a hole when the plan runs. The order is shared with native/program.h.
ADDRESS, STREAM, PER_STREAM, OWN_DATA, LOADED, FAULT, TENSOR_MAP = range(7)
I64, F32, F64, C64, C128 = range(7, 12)
Hole = tuple[int, int, int, int]  # at, kind, index, offset
WORD = bytes(8)

_NUMBER_FORMS = {
    dtypes.int64: (I64, "q"),
    dtypes.float32: (F32, "f"),
    dtypes.float64: (F64, "d"),
    dtypes.complex64: (C64, "ff"),
    dtypes.complex128: (C128, "dd"),
}


class Packed(NamedTuple):
    data: bytes
    align: int
    holes: Sequence[Hole] = ()
    kind: str = "struct"  # or "pointer", "int", "float": the simulator checks it against the kernel


Argument = Packed | Ref | int | None


def i32(*values: int) -> Packed:
    """One 32-bit integer, or an array of them."""
    return Packed(pack(f"{len(values)}i", *values), 4, (), "int")


def i64(*values: int) -> Packed:
    return Packed(pack(f"{len(values)}q", *values), 8, (), "int")


def f32(value: float) -> Packed:
    return number(value, dtypes.float32)


def pointer(address: int) -> Packed:
    return Packed(pack("Q", address), 8, (), "pointer")


def loaded(address: int) -> Packed:
    """The pointer that an earlier call of the same step has left at a host address."""
    return Packed(WORD, 8, [(0, LOADED, address, 0)], "pointer")


def number_dtype(dtype: DType) -> DType:
    """The form in which a number that stands for `dtype` is passed."""
    return dtype.wide if dtype.inexact else dtypes.int64


def number(value: Number | complex, dtype: DType) -> Packed:
    """A constant or a runtime number, by value, as `number_dtype(dtype)`."""
    dtype = number_dtype(dtype)
    hole, form = _NUMBER_FORMS[dtype]
    kind = {"complex": "struct", "float": "float"}.get(dtype.kind, "int")
    if isinstance(value, Number):
        if value.index is not None:
            return Packed(bytes(dtype.itemsize), dtype.itemsize, [(0, hole, value.index, 0)], kind)
        value = value.value
    parts: Sequence[Any] = (value.real, value.imag)[: len(form)]
    if hole == I64:
        parts = [(int(value.real) + 2**63) % 2**64 - 2**63]
    return Packed(pack(form, *parts), dtype.itemsize, (), kind)


def packed(argument: Argument) -> Packed:
    if type(argument) is Packed:
        return argument
    if isinstance(argument, Ref):
        return Packed(WORD, 8, [(0, ADDRESS, argument.slot, argument.offset)], "pointer")
    if argument is None:
        return Packed(WORD, 8, (), "pointer")
    if type(argument) is bool:
        return Packed(bytes([argument]), 1, (), "int")
    if type(argument) is int:
        return i64(argument)
    raise TypeError(f"a {type(argument).__name__} has no C layout; use f32, number or struct")


def lay_out(members: Iterable[Packed]) -> tuple[Packed, list[int]]:
    """A struct of the members, and the offset of each."""
    data, align, offsets = b"", 1, []
    holes: list[Hole] = []
    for member_data, member_align, member_holes, _ in members:
        data += bytes(-len(data) % member_align)
        start = len(data)
        offsets.append(start)
        for at, kind, index, offset in member_holes:
            holes.append((start + at, kind, index, offset))
        data += member_data
        if member_align > align:
            align = member_align
    return Packed(data + bytes(-len(data) % align), align, holes), offsets


def struct(*members: Argument) -> Packed:
    return lay_out(map(packed, members))[0]
