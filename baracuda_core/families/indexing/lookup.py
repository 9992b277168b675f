"""How indices pair the elements of a plain tensor with those of a table."""

from math import prod
from operator import mul
from typing import Any, NamedTuple, TypeVar

import numpy as np

from baracuda_core.backends import layout
from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes, geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec
from baracuda_core.base.value import Value
from baracuda_core.ir.functions import Array
from baracuda_core.ir.operands import Alarm, Position
from baracuda_core.schedules.formulas import elementwise

V = TypeVar("V", bound=Value)
THREADS = 256
_OFFSET = """
j = i + wrap if i < 0 else i
silent = cast(-1) if reported and i != -1 else end
j * step + line if 0 <= j < size else silent if alarm is None else alarm[i] - 1
"""


def widened(indices: V) -> V:
    """In a dtype that holds any size and -1, for arithmetic on them."""
    return indices if indices.dtype is dtypes.int32 else indices.to(dtypes.int64)


class Lookup(NamedTuple):
    """plain[..., i, ...] pairs with table[..., indices[..., i, ...], ...], with i along `dim`.

    All three have one rank, and `indices` broadcast to the plain tensor. On the other axes the
    table is at least as long.

    An index out of range is bad, and makes float results NaN, if it raises `fault` or was
    `reported` by an earlier step. Otherwise it is dropped.
    """

    indices: Ref
    dim: int
    fault: Fault | None
    wraps: bool = False  # a negative index counts from the end
    reported: bool = False  # but for -1, which is padding

    @classmethod
    def of_slices(
        cls, index: Ref, dim: int, rank: int, fault: Fault | None, **options: bool
    ) -> "Lookup":
        """Each index stands for a whole slice across `dim`."""
        shape = geometry.replaced((1,) * rank, dim, index.size)
        return cls(index.reshape(*shape), dim, fault, **options)

    def wrap(self, size: int) -> int:
        """What is added to an index that is negative as an int64, as a large uint64 is."""
        return size if self.wraps and self.indices.dtype.kind == "int" else 0

    def poisons(self, table: Spec) -> bool:
        return table.dtype.inexact and (self.fault is not None or self.reported)

    def offsets(self, p: Builder, shape: Shape, table: Shape) -> Ref:
        """Where each element's partner lies in a row-major table. A bad index gives -1, and one
        that is dropped the table's end."""
        size, strides = table[self.dim], geometry.contiguous_strides(table)
        offsets = p.empty(shape, dtypes.int32 if prod(table) < 2**31 else dtypes.int64)
        line = Position(shape)
        line.strides = geometry.replaced(strides, self.dim, 0)
        elementwise(
            p,
            _OFFSET,
            offsets,
            dtypes.int64,
            i=self.indices,
            wrap=self.wrap(size),
            size=size,
            step=strides[self.dim],
            line=line,
            end=prod(table),
            reported=self.reported,
            alarm=self.fault and Alarm(self.fault),
        )
        return offsets

    def on_host(self, index: Array, shape: Shape, size: int) -> tuple[Any, tuple[Array, ...]]:
        """Which of the plain tensor's elements have a partner, and the partners' coordinates."""
        position = index.astype(np.int64, copy=False)
        position = np.where(position < 0, position + self.wrap(size), position)
        inside = (position >= 0) & (position < size)
        grids = list(np.indices(shape, sparse=True))
        grids[self.dim] = position
        if inside.all():
            return ..., tuple(grids)
        if self.fault:
            raise self.fault.exception(index[~inside][0])
        inside = np.broadcast_to(inside, shape)
        return inside, tuple(np.broadcast_to(grid, shape)[inside] for grid in grids)


class Walk(NamedTuple):
    """A Lookup of lookup.cuh, and how to launch over it."""

    ctype: str
    argument: Packed
    width: int  # of a pack, in elements
    packs: int

    def blocks(self, unroll: int) -> int:
        return geometry.ceil_div(self.packs, THREADS * unroll)


def walk(p: Builder, lookup: Lookup, table: Ref, plain: Ref, widest: int) -> Walk:
    """Packs are wider than one element where both tensors are dense along an index's row."""
    shape, (size, step) = plain.shape, (table.shape[lookup.dim], table.strides[lookup.dim])
    strides = [
        plain.strides,
        geometry.replaced(table.strides, lookup.dim, 0),
        lookup.indices.broadcast_to(shape).strides,
    ]
    moving = plain.strides if any(plain.strides) else strides[2]
    sizes, steps = layout.merge_axes(
        shape, strides, layout.fastest_first(moving, range(len(shape)))
    )
    width = 1
    if [s[0] for s in steps] == [1, 1, 0]:
        aligns = (ref.align // ref.dtype.itemsize for ref in (table, plain))
        width = layout.aligned_width(widest, sizes[0], step, *aligns, *steps[0][1:], *steps[1][1:])
        sizes[0], step = sizes[0] // width, step // width
        for s in steps[:2]:
            s[1:] = [stride // width for stride in s[1:]]

    # The indexed axis adds to the table's reach, but not to the count of packs.
    reach = layout.index_type([1], [[abs(step) * size + sum(map(mul, map(abs, steps[1]), sizes))]])
    index = "i64" if reach == "i64" else layout.index_type(sizes, steps)
    argument = struct(
        layout.shape_argument(index, sizes),
        *(layout.index_array(index, s) for s in steps),
        *(lookup.indices, size, step, lookup.wrap(size)),
        p.raising(lookup.fault) if lookup.fault else struct(None, i32(0)),
        lookup.poisons(table),
    )
    ctype = f"Lookup<{lookup.indices.dtype.ctype}, Shape<{index}, {len(sizes)}>>"
    return Walk(ctype, argument, width, prod(sizes))
