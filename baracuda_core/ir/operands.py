"""What a formula's names may stand for. Each class is one struct of operands.cuh, and its twin."""

from collections.abc import Mapping, Sequence
from typing import Any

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
from baracuda_core.catalog.signature import constant
from baracuda_core.ir import philox, to_cuda
from baracuda_core.ir.functions import Array, cast
from baracuda_core.ir.parse import Formula, Statics, parse, split_statics


class Operand:
    """`shape` and `strides` broadcast as a tensor's do."""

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


class Input(Operand):
    def __init__(self, ref: Ref, seen_as: DType) -> None:
        self.ref, self.seen_as = ref, seen_as
        self.shape, self.strides, self.itemsize = ref.shape, ref.strides, ref.dtype.itemsize
        self.align = ref.align // self.itemsize

    def ctype(self, access: str, strides: str) -> str:
        return f"Input<{self.ref.dtype.ctype}, {self.seen_as.ctype}, {access}, {strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.ref, strides)

    def array(self, frame: Frame) -> Any:
        return cast(frame.value(self.ref), self.seen_as)


class Output(Input):
    def __init__(self, ref: Ref, result: int) -> None:
        super().__init__(ref, ref.dtype)
        self.result = result

    def ctype(self, access: str, strides: str) -> str:
        return f"Output<{self.ref.dtype.ctype}, {self.result}, {access}, {strides}>"


class Constant(Operand):
    def __init__(self, value: Number, seen_as: DType) -> None:
        self.value, self.seen_as = value, seen_as
        # A number that is only tested, or cast to an integer, must arrive whole.
        self.stored = number_dtype(seen_as if seen_as.inexact else value.dtype)

    def ctype(self, access: str, strides: str) -> str:
        return f"Constant<{self.stored.ctype}, {self.seen_as.ctype}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return number(self.value, self.stored)._replace(kind="struct")

    def array(self, frame: Frame) -> Any:
        return cast(frame.value(self.value), self.seen_as)


def Exact(value: Ref | Number | complex) -> Operand:
    """A tensor or number that keeps its own type, such as an index among floats."""
    if isinstance(value, Ref):
        return Input(value, value.dtype.wide)
    value = constant(value)
    return Constant(value, value.dtype)


class Position(Operand):
    """The coordinate along `axis` of `shape`, or the row-major position if there is no axis."""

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


class RandomBits(Position):
    """A uint32 for each row-major position of `shape`, from the stream of an op's key."""

    def __init__(self, key: Ref, shape: Shape) -> None:
        super().__init__(shape)
        self.key, self.itemsize = key, 1

    def ctype(self, access: str, strides: str) -> str:
        return f"Random<{access}, {strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        return struct(self.key, strides)

    def array(self, frame: Frame) -> Any:
        return philox.words(frame.value(self.key), self.shape)


class Table(Operand):
    """A tensor that the formula subscripts along `axis`. Its other axes broadcast as usual.

    A subscript out of range raises the fault, and reads NaN, or 0 as an integer.
    """

    def __init__(self, ref: Ref, axis: int, fault: Fault, seen_as: DType | None = None) -> None:
        self.ref, self.axis, self.fault = ref, axis % ref.ndim, fault
        self.seen_as = seen_as or ref.dtype.wide
        self.shape, self.strides = geometry.replaced(ref.shape, self.axis, 1), ref.strides

    def ctype(self, access: str, strides: str) -> str:
        return f"Table<{self.ref.dtype.ctype}, {self.seen_as.ctype}, {strides}>"

    def argument(self, p: Builder, strides: Packed) -> Packed:
        size, step = self.ref.shape[self.axis], self.ref.strides[self.axis]
        return struct(self.ref, strides, size, step, p.raising(self.fault))

    def array(self, frame: Frame) -> Any:
        table, size = frame.value(self.ref), self.ref.shape[self.axis]

        def subscript(index: Any, live: Any) -> Array:
            index, live = np.broadcast_arrays(np.asarray(index, np.int64), live)
            inside = (index >= 0) & (index < size)
            if (bad := live & ~inside).any():
                raise self.fault.exception(index[bad][0])
            if size == 0:
                return np.zeros(np.broadcast_shapes(index.shape, self.shape), self.seen_as.numpy)
            grids = list(np.indices(self.shape, sparse=True))
            grids[self.axis] = np.where(inside, index, 0)
            return cast(table[tuple(grids)], self.seen_as)

        return subscript


class Alarm(Operand):
    """`alarm[n]` raises a fault with the value n, and reads False. It belongs under an `if`.

    A float result takes `alarm[n] + nan`.
    """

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


def settle(
    texts: Sequence[str], compute: DType, values: Mapping[str, Any], statics: Statics = ()
) -> tuple[list[Formula], dict[str, Operand]]:
    """The formulas with their static parts settled, and the operands that any of them reads."""
    more, dynamic = split_statics(values)
    statics = (("kind", compute.kind), *statics, *more)
    formulas = [parse(text, statics, tuple(dynamic)) for text in texts]
    operands: dict[str, Operand] = {}
    for name, value in dynamic.items():
        if not any(name in formula.names for formula in formulas):
            continue
        if isinstance(value, Operand):
            operands[name] = value
        elif isinstance(value, Ref):
            operands[name] = Input(value, compute)
        else:
            operands[name] = Constant(constant(value), compute)
    return formulas, operands


def compute_dtype(values: Mapping[str, Any], outputs: Sequence[Ref]) -> DType:
    """Where a planner names none: what its plain operands promote to, widened."""
    _, dynamic = split_statics(values)
    plain = [
        v if isinstance(v, Ref) else constant(v)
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


def includes(operands: Mapping[str, Operand]) -> str:
    return "".join(f"#include <{o.header}>\n" for o in operands.values() if o.header)


def parameters(outputs: int, names: Sequence[str]) -> list[str]:
    """Of a functor: it is handed something for each output too."""
    return ["Nothing"] * outputs + [f"auto {to_cuda.variable(name)}" for name in names]
