"""Checks and kernel arguments that the state-space ops share."""

from collections.abc import Mapping
from typing import Any

from baracuda_core.backends.arguments import Packed, i32, i64, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape
from baracuda_core.families import checks
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce


def check_floats(arguments: Mapping[str, Any], **shapes: Shape) -> None:
    for name, shape in shapes.items():
        checks.shape(shape, **{name: arguments[name]})
        checks.kind("float", **{name: arguments[name]})


def check_groups(groups: int, members: int, what: str) -> None:
    if groups == 0 or members % groups:
        raise ArgumentValueError(f"'B' has {groups} groups, which do not divide {members} {what}")


def strided(ref: Ref | None, rank: int) -> Packed:
    """Strided<T, rank> of sequence.cuh, over the first axes."""
    return struct(ref, i64(*(ref.strides[:rank] if ref else [0] * rank)))


def cpp_type(template: str, *parameters: object) -> str:
    """Dtypes and bools are written as C++ has them."""
    shown = (str(x).lower() if type(x) is bool else getattr(x, "ctype", x) for x in parameters)
    return f"{template}<{', '.join(map(str, shown))}>"


def instance(file: str, template: str, *parameters: object) -> Kernel:
    """Of a kernel in kernels_cu/ssm."""
    return Kernel(f"ssm/{file}.cu", cpp_type(template, *parameters))


def heads_of(ref: Ref | None) -> Packed:
    """Heads<T> of chunks.cuh."""
    return struct(strided(ref, 3), i32(ref.shape[3] if ref else 0))


class Shares:
    """The `room` where kernels write a result: in `parts` along a new `axis`, and in rows padded to
    `columns`. It is the result itself if neither is needed."""

    def __init__(
        self, p: Builder, result: Ref, axis: int, parts: int, columns: int, dtype: DType
    ) -> None:
        self.p, self.result, self.axis = p, result, axis
        self.in_workspace = parts != 1 or columns != result.shape[-1]
        shape = *result.shape[:axis], parts, *result.shape[axis:-1], columns
        self.room = p.empty(shape, dtype) if self.in_workspace else result.unsqueeze(axis)

    def add_up(self) -> None:
        if self.in_workspace:
            unpadded = self.room.narrow(-1, 0, self.result.shape[-1])
            reduce(self.p, SUM, "x", [self.axis], self.result, x=unpadded)
