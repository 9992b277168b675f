"""Element types, and PyTorch's rules for promoting them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Literal, Protocol

import numpy as np

from baracuda_core.base import forks
from baracuda_core.base.errors import ArgumentTypeError

Kind = Literal["bool", "uint", "int", "float", "complex"]
_CATEGORY = {"bool": 0, "uint": 1, "int": 1, "float": 2, "complex": 3}


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class DType:
    """An element type. It equals its name: `x.dtype == "bfloat16"`."""

    name: str
    ctype: str  # in kernels, and as a short name
    kind: Kind
    itemsize: int
    code: int  # DLPack's type code << 8 | bits
    numpy_name: str  # which PyTorch uses too

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @property
    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self.numpy_name)

    @property
    def inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def wide(self) -> "DType":
        """The type in which arithmetic on this one is done."""
        return float32 if self.kind == "float" and self.itemsize < 4 else self

    @property
    def inexact_of_size(self) -> "DType":
        """As JAX promotes integers: to float64 if they have 64 bits, and else to float32."""
        return self if self.inexact else float64 if self.itemsize == 8 else float32

    @property
    def real(self) -> "DType":
        return {complex64: float32, complex128: float64}[self] if self.kind == "complex" else self

    @property
    def complex(self) -> "DType":
        return complex128 if self.real is float64 else complex64

    @property
    def eps(self) -> float:
        return 2.0 ** -_MANTISSA_BITS[self.real.ctype]


_MANTISSA_BITS = {"f64": 52, "f32": 23, "f16": 10, "bf16": 7, "e4m3": 3, "e5m2": 2}


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    """ml_dtypes can take a second to import, and calls on a GPU never need it."""
    with forks.held_off():
        scalar = getattr(np, name, None) or getattr(import_module("ml_dtypes"), name)
    found: np.dtype[Any] = np.dtype(scalar)
    return found


BY_NAME: dict[str, DType] = {}
BY_CODE: dict[int, DType] = {}


def _define(name: str, ctype: str, kind: Kind, type_code: int, bits: int, alias: str = "") -> DType:
    dtype = DType(name, ctype, kind, bits // 8, type_code << 8 | bits, alias or name)
    BY_NAME[name] = BY_NAME[ctype] = BY_NAME[dtype.numpy_name] = BY_CODE[dtype.code] = dtype
    return dtype


bool_ = _define("bool", "bool", "bool", 6, 8)
int8 = _define("int8", "i8", "int", 0, 8)
int16 = _define("int16", "i16", "int", 0, 16)
int32 = _define("int32", "i32", "int", 0, 32)
int64 = _define("int64", "i64", "int", 0, 64)
uint8 = _define("uint8", "u8", "uint", 1, 8)
uint16 = _define("uint16", "u16", "uint", 1, 16)
uint32 = _define("uint32", "u32", "uint", 1, 32)
uint64 = _define("uint64", "u64", "uint", 1, 64)
float16 = _define("float16", "f16", "float", 2, 16)
bfloat16 = _define("bfloat16", "bf16", "float", 4, 16)
float32 = _define("float32", "f32", "float", 2, 32)
float64 = _define("float64", "f64", "float", 2, 64)
complex64 = _define("complex64", "c64", "complex", 5, 64)
complex128 = _define("complex128", "c128", "complex", 5, 128)
e4m3 = _define("e4m3", "e4m3", "float", 10, 8, "float8_e4m3fn")
e5m2 = _define("e5m2", "e5m2", "float", 12, 8, "float8_e5m2")

ALL = tuple(BY_CODE.values())
GROUPS: dict[str, tuple[DType, ...]] = {
    "all": ALL,
    "ints": (int8, int16, int32, int64, uint8),
    "uints": (uint16, uint32, uint64),
    "halves": (float16, bfloat16),
    "floats": (float16, bfloat16, float32, float64),
    "complex": (complex64, complex128),
    "fp8": (e4m3, e5m2),
}
OF_NUMBER: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}
UINT_OF_SIZE = {1: uint8, 2: uint16, 4: uint32, 8: uint64}


def as_dtype(value: Any) -> DType:
    """The DType of a name, a Python type, or any framework's dtype object."""
    if isinstance(value, DType):
        return value
    if isinstance(value, type):
        name = OF_NUMBER[value].name if value in OF_NUMBER else value.__name__
    else:
        name = str(value).rpartition(".")[2]
    if name not in BY_NAME:
        raise ArgumentTypeError(f"{value!r} is not a dtype; use one of {', '.join(map(str, ALL))}")
    return BY_NAME[name]


def can_cast(source: DType, target: DType) -> bool:
    """Whether a result may be stored as `target`: it may lose width, but not its category."""
    return _CATEGORY[source.kind] <= _CATEGORY[target.kind]


def promote_types(a: DType, b: DType) -> DType:
    if a is b:
        return a
    low, high = sorted((a, b), key=lambda t: (_CATEGORY[t.kind], t.itemsize))
    if e4m3 in (a, b) or e5m2 in (a, b):
        raise ArgumentTypeError(f"{a} and {b} have no common dtype; convert one with astype")
    if high.kind == "complex" and low is float64:
        return complex128
    if low.kind == high.kind == "float" and low.itemsize == high.itemsize:
        return float32
    if {a.kind, b.kind} == {"int", "uint"}:
        signed, unsigned = (a, b) if a.kind == "int" else (b, a)
        if unsigned is uint64:
            raise ArgumentTypeError(f"{a} and {b} have no common dtype; convert one with astype")
        return BY_NAME[f"int{8 * max(signed.itemsize, 2 * unsigned.itemsize)}"]
    return high


class Promotable(Protocol):
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def weak(self) -> bool: ...


def result_type(operands: Iterable[Promotable | None]) -> DType:
    """Tensors decide; 0-d tensors, then numbers, count only if they are of a higher category."""
    tiers: list[DType | None] = [None, None, None]
    for operand in operands:
        if operand is None:
            continue
        tier = 0 if operand.shape else 2 if operand.weak else 1
        dtype, known = operand.dtype, tiers[tier]
        if tier == 2:
            dtype = {"float": float32, "complex": complex64, "bool": bool_}.get(dtype.kind, int64)
        tiers[tier] = dtype if known is None else promote_types(known, dtype)
    result, *others = filter(None, tiers)
    for other in others:
        if not can_cast(other, result):
            result = result.complex if result.kind == "float" else other
    return result
