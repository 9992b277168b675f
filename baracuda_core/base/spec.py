"""Descriptions of tensors and numbers, without their data."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any, Self

import numpy as np

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import BY_CODE, OF_NUMBER, DType, as_dtype
from baracuda_core.base.errors import ArgumentValueError, require
from baracuda_core.base.geometry import Shape

VECTOR_BYTES = 16
# The native extension's: shape, strides, dtype code, CUDA ordinal or -1, alignment.
Description = tuple[Shape, Shape, int, int, int]


def as_device(value: Any) -> str:
    """ "cpu" or "cuda:N", from a name, an ordinal or a framework's device object."""
    if value == "cpu":
        return "cpu"
    if hasattr(value, "id"):  # CuPy and JAX
        on_cpu = getattr(value, "platform", None) == "cpu"
        value = "cpu" if on_cpu else getattr(value, "local_hardware_id", value.id)
    text = f"cuda:{value}" if type(value) is int else str(value)
    if not (match := re.fullmatch(r"(cpu|cuda)(?::(\d+))?", text)):
        raise ArgumentValueError(f"'device' is {value!r}; use 'cpu', 'cuda' or 'cuda:N'")
    return "cpu" if match[1] == "cpu" else f"cuda:{int(match[2] or 0)}"


def ordinal_of(device: str) -> int:
    return -1 if device == "cpu" else int(device[5:])


def device_of(ordinal: int) -> str:
    return "cpu" if ordinal < 0 else f"cuda:{ordinal}"


class Spec:
    """A tensor's shape, dtype, strides (in elements; row-major by default) and device."""

    __slots__ = ("align", "device", "dtype", "shape", "strides", "weak")

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any = "float32",
        strides: Sequence[int] | None = None,
        device: Any = "cpu",
    ) -> None:
        self.shape: Shape = tuple(shape)
        self.dtype: DType = dtype if type(dtype) is DType else as_dtype(dtype)
        self.device = device if device == "cpu" else as_device(device)
        self.align = VECTOR_BYTES  # of the address, in bytes
        self.weak = False  # a 0-d tensor that promotes like a Python number
        if strides is None:
            self.strides = geometry.contiguous_strides(self.shape)
        else:
            self.strides = tuple(strides)
            require(len(self.strides) == len(self.shape), "'strides' needs one entry an axis")

    @classmethod
    def described(cls, description: Description) -> Self:
        self = cls.__new__(cls)
        self.shape, self.strides, code, ordinal, self.align = description
        self.dtype, self.device, self.weak = BY_CODE[code], device_of(ordinal), False
        return self

    @classmethod
    def copied(cls, spec: "Spec") -> Self:
        self = cls.__new__(cls)
        self.shape, self.strides, self.dtype = spec.shape, spec.strides, spec.dtype
        self.device, self.align, self.weak = spec.device, spec.align, spec.weak
        return self

    def __repr__(self) -> str:
        strides = "" if self.is_contiguous else f" strides {self.strides}"
        return f"{self.dtype.ctype}[{','.join(map(str, self.shape))}]{strides} on {self.device}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def byte_extent(self) -> tuple[int, int]:
        """The offsets of the lowest byte, and of the end of the highest."""
        low, high = geometry.extent(self.shape, self.strides)
        return low * self.dtype.itemsize, high * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return self.has_strides(geometry.contiguous_strides(self.shape))

    @property
    def is_dense(self) -> bool:
        """Contiguous, in some order of its axes."""
        return self.has_strides(self.like().strides)

    def has_strides(self, strides: Shape) -> bool:
        """Ignores those that address nothing."""
        return (
            self.strides == strides
            or 0 in self.shape
            or all(a == b or n == 1 for a, b, n in zip(self.strides, strides, self.shape))
        )

    def like(self, dtype: DType | None = None, shape: Shape | None = None) -> "Spec":
        """A dense tensor whose axes lie in memory in the same order as this one's."""
        shape = self.shape if shape is None else shape
        if self.is_contiguous:
            return Spec(shape, dtype or self.dtype)
        order = geometry.memory_order(self.shape, self.strides)
        return Spec(shape, dtype or self.dtype, geometry.strides_in_order(shape, order))


class View(Spec):
    """A result that shares the memory of the op's tensor number `base`, from `offset` bytes on."""

    __slots__ = ("base", "offset")

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DType,
        strides: Sequence[int],
        offset: int = 0,
        base: int = 0,
    ) -> None:
        super().__init__(shape, dtype, strides)
        self.offset, self.base = offset, base

    def is_all_of(self, base: Spec) -> bool:
        same_shape = self.ndim == base.ndim and self.shape == base.shape
        return same_shape and self.dtype is base.dtype and self.has_strides(base.strides)


class Number:
    """A runtime parameter. Plans are keyed by its type, so a planner never learns its value."""

    __slots__ = ("dtype", "index", "value")
    shape: Shape = ()
    weak = True

    def __init__(self, dtype: DType, index: int | None, value: complex = 0) -> None:
        self.dtype = dtype
        self.index = index  # among the call's numbers; None for a planner's own constant
        self.value = value  # of such a constant

    @staticmethod
    def of(value: Any) -> "Number":
        if isinstance(value, Number):
            return value
        value = value.item() if isinstance(value, np.generic) else value
        return Number(next(d for t, d in OF_NUMBER.items() if isinstance(value, t)), None, value)
