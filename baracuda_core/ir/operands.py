"""What a loop reads. Each class is one struct of operands.cuh, and its twin."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from baracuda_core.backends.arguments import Packed, number, number_dtype, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.layout import index_array
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Frame
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES, Number
from baracuda_core.ir import philox
from baracuda_core.ir.formula import Statics, Typed, split_statics
from baracuda_core.ir.functions import Array, cast


class Operand:
    """`shape` and `strides` broadcast as a tensor's do."""

    dtype: DType  # as the nodes see it
    ref: Any = None  # the memory that it reads, if any
    shape: Shape = ()
    strides: Shape = ()
    itemsize = 0  # of the elements that are moved in packs; 0 if none are
    header: str | None = None  # that defines its struct, if operands.cuh does not
    align = 2**30  # of the first of them, in elements

    def ctype(self, access: str, strides: str) -> str:
        raise NotImplementedError

    def argument(self, p: Builder, strides: Packed) -> Packed:
        raise NotImplementedError

    def array(self, frame: Frame) -> Any:
        raise NotImplementedError

    @property
    def identity(self) -> Any:
        """Equal for operands that give the same values at the same strides."""
        return id(self)

    def laid_out(self, shape: Shape, strides: Shape) -> Self:
        made = copy(self)
        made.shape, made.strides = shape, strides
        return made

    def placed(self, place: Callable[[Ref], Ref]) -> Self:
        made = copy(self)
        made.ref = self.ref and place(self.ref)
        return made


class Input(Operand):
    def __init__(self, ref: Ref, dtype: DType) -> None:
        self.ref, self.dtype = ref, dtype
        self.shape, self.strides, self.itemsize = ref.shape, ref.strides, ref.dtype.itemsize
        if ref.align < VECTOR_BYTES:  # which is all that a pack of any width needs
            self.align = ref.align // self.itemsize

    def ctype(self, access: str, strides: str) -> str:
        return f"Input<{self.ref.dtype.ctype}, {self.dtype.ctype}, {access}, {strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.ref, strides)

    def array(self, frame: Frame) -> Any:
        return frame.value(self.ref)

    @property
    def identity(self) -> Any:
        return self.ref.slot, self.ref.offset, self.ref.dtype

    def placed(self, place: Callable[[Ref], Ref]) -> Any:
        return Input(place(self.ref), self.dtype)


class Output(Input):
    """It takes result number `result` of a functor."""

    def __init__(self, ref: Ref, result: int) -> None:
        super().__init__(ref, ref.dtype)
        self.result = result

    def ctype(self, access: str, strides: str) -> str:
        return f"Output<{self.ref.dtype.ctype}, {self.result}, {access}, {strides}>"


class Constant(Operand):
    def __init__(self, value: Number | complex, dtype: DType) -> None:
        self.value, self.dtype = Number.of(value), dtype
        # A number that is only tested, or cast to an integer, must arrive whole.
        self.stored = number_dtype(dtype if dtype.inexact else self.value.dtype)

    def ctype(self, access: str, strides: str) -> str:
        return f"Constant<{self.stored.ctype}, {self.dtype.ctype}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return number(self.value, self.stored)._replace(kind="struct")

    def array(self, frame: Frame) -> Any:
        return frame.value(self.value)

    @property
    def identity(self) -> Any:
        return self.value.index, repr(self.value.value)


def Exact(value: Ref | Number | complex) -> Operand:
    """A tensor or number that keeps its own type, such as an index among floats."""
    if isinstance(value, Ref):
        return Input(value, value.dtype.wide)
    return Constant(value, Number.of(value).dtype)


class Position(Operand):
    """The coordinate along `axis` of `shape`, or the row-major position if there is no axis."""

    dtype = dtypes.int64

    def __init__(self, shape: Shape, axis: int | None = None) -> None:
        self.shape = shape
        if axis is None:
            self.strides = geometry.contiguous_strides(shape)
        else:
            self.strides = tuple(int(d == axis % len(shape)) for d in range(len(shape)))

    def ctype(self, access: str, strides: str) -> str:
        return f"Iota<{strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return strides

    def array(self, frame: Frame) -> Any:
        grids = np.indices(self.shape, sparse=True)
        return sum((g * s for g, s in zip(grids, self.strides) if s), np.zeros((), np.int64))

    @property
    def identity(self) -> Any:
        return "position"


class RandomBits(Operand):
    """A uint32 for each row-major position of `shape`, from the stream of an op's key."""

    dtype = dtypes.uint32
    itemsize = 1

    def __init__(self, key: Ref, shape: Shape) -> None:
        self.ref, self.shape, self.strides = key, shape, geometry.contiguous_strides(shape)

    def ctype(self, access: str, strides: str) -> str:
        return f"Random<{access}, {strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.ref, strides)

    def stream(self, key: Array, count: int) -> Array:
        return philox.words(key, (count,))

    def array(self, frame: Frame) -> Any:
        drawn = self.stream(frame.value(self.ref), geometry.extent(self.shape, self.strides)[1])
        strides = [stride * drawn.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(drawn, self.shape, strides)

    @property
    def identity(self) -> Any:
        return type(self), self.ref.slot, self.ref.offset


class Table(Operand):
    """A tensor that the formula subscripts along `axis`. Its other axes broadcast as usual.

    A subscript out of range raises the fault, and reads NaN, or 0 as an integer.
    """

    def __init__(self, ref: Ref, axis: int, fault: Fault, dtype: DType | None = None) -> None:
        self.ref, self.axis, self.fault = ref, axis % ref.ndim, fault
        self.dtype = dtype or ref.dtype.wide
        self.shape, self.strides = geometry.replaced(ref.shape, self.axis, 1), ref.strides

    def ctype(self, access: str, strides: str) -> str:
        return f"Table<{self.ref.dtype.ctype}, {self.dtype.ctype}, {strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        size, step = self.ref.shape[self.axis], self.ref.strides[self.axis]
        return struct(self.ref, strides, size, step, p.raising(self.fault))

    def array(self, frame: Frame) -> Any:
        table, size = frame.value(self.ref), self.ref.shape[self.axis]

        def subscript(index: Any, live: Any) -> Array:
            index, live = np.broadcast_arrays(index, live)
            inside = (index >= 0) & (index < size)
            if (bad := live & ~inside).any():
                raise self.fault.exception(index[bad][0])
            if size == 0:
                return np.zeros(np.broadcast_shapes(index.shape, self.shape), self.dtype.numpy)
            grids = list(np.indices(geometry.replaced(table.shape, self.axis, 1), sparse=True))
            grids[self.axis] = np.where(inside, index, 0)
            found = table[tuple(grids)]
            return cast(found.reshape(found.shape[table.ndim - len(self.shape) :]), self.dtype)

        return subscript

    @property
    def identity(self) -> Any:
        return self.ref.slot, self.ref.offset, self.ref.shape, self.ref.strides, self.fault


class UncheckedTable(Table):
    """A dense vector, for subscripts that are known to be in range."""

    def ctype(self, access: str, strides: str) -> str:
        return f"UncheckedTable<{self.ref.dtype.ctype}, {self.dtype.ctype}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.ref)


class Alarm(Operand):
    """`alarm[n]` raises a fault with the value n, and reads False. It belongs under an `if`.

    A float result takes `alarm[n] + nan`.
    """

    dtype = dtypes.bool_

    def __init__(self, fault: Fault) -> None:
        self.fault = fault

    def ctype(self, access: str, strides: str) -> str:
        return "Alarm"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return p.raising(self.fault)

    def array(self, frame: Frame) -> Any:
        def subscript(value: Any, live: Any) -> bool:
            value, live = np.broadcast_arrays(value, live)
            if live.any():
                raise self.fault.exception(value[live][0])
            return False

        return subscript


def seen_as(value: Any, dtype: DType) -> Operand:
    if isinstance(value, Operand):
        return value
    return Input(value, dtype) if isinstance(value, Ref) else Constant(value, dtype)


def named(values: Mapping[str, Any], compute: DType) -> tuple[list[Operand], Typed, Statics]:
    """Refs and numbers are seen as `compute`; None, strings and bools are compiled in."""
    statics, dynamic = split_statics(values)
    operands = [seen_as(value, compute) for value in dynamic.values()]
    return operands, tuple(zip(dynamic, [operand.dtype for operand in operands])), statics


def compute_dtype(values: Mapping[str, Any], outputs: Sequence[Ref]) -> DType:
    """Where a planner names none: what its plain operands promote to, widened."""
    _, dynamic = split_statics(values)
    plain = [
        v if isinstance(v, Ref) else Number.of(v)
        for v in dynamic.values()
        if not isinstance(v, Operand)
    ]
    return (
        common_compute(plain) if any(isinstance(v, Ref) for v in plain) else outputs[0].dtype.wide
    )


def common_compute(operands: Sequence[Any]) -> DType:
    """Unlike promotion, a 0-d tensor counts in full, and FP8 mixes with anything."""
    result = dtypes.bool_
    for operand in operands:
        if not operand.weak:
            result = dtypes.promote_types(result, operand.dtype.wide)
    for operand in operands:
        if not dtypes.can_cast(operand.dtype, result):
            lifted = {"complex": result.complex, "float": dtypes.float32}
            result = lifted.get(operand.dtype.kind, dtypes.int64)
    return result


def access(stride: int) -> str:
    return "kDense" if stride == 1 else "kBroadcast" if stride == 0 else "kStrided"


def pack_width(operands: Sequence[Operand]) -> int:
    return VECTOR_BYTES // max([1, *(operand.itemsize for operand in operands)])


def arguments(
    p: Builder, operands: Sequence[Operand], strides: Sequence[Sequence[int]], index: str
) -> list[Packed]:
    return [o.argument(p, index_array(index, steps)) for o, steps in zip(operands, strides)]


def includes(operands: Sequence[Operand]) -> str:
    return "".join({f"#include <{o.header}>\n" for o in operands if o.header})
