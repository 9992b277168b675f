"""Rows as the kernels of kernels_cu/sort/items.cuh see them, and how blocks share long ones."""

from dataclasses import dataclass
from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.geometry import ceil_div

_U32_LENGTHS = 2**30 - 2**16  # a sweep keeps two flags beside a rank, and pads its last tile
_LONGEST_SEGMENT = 2**30  # a block counts in 32 bits


@dataclass(frozen=True)
class Ranking:
    """Asks for ranks [first, first + count) of each row, in dense matrices of that width."""

    input: Ref  # a matrix whose rows are dense
    descending: bool
    values: Ref | None
    indices: Ref | None
    first: int
    count: int
    bare: bool = False  # items are keys alone

    @property
    def rows(self) -> int:
        return self.input.shape[0]

    @property
    def length(self) -> int:
        return self.input.shape[1]

    @property
    def index(self) -> DType:
        return dtypes.uint32 if self.length < _U32_LENGTHS else dtypes.uint64

    @property
    def index_bits(self) -> int:
        return (self.length - 1).bit_length()

    @property
    def item_bytes(self) -> int:
        if self.bare:
            return max(self.input.dtype.itemsize, 4)
        return 2 * max(self.input.dtype.itemsize, self.index.itemsize)

    @property
    def types(self) -> str:
        return f"{self.input.dtype.ctype}, {self.index.ctype}"

    @property
    def _item_types(self) -> str:
        return self.types + ", true" * self.bare

    @property
    def keyed(self) -> "Port":
        argument = struct(self.input, self.input.strides[0], -int(self.descending))
        return Port(f"Keyed<{self._item_types}>", argument)

    @property
    def ranked(self) -> "Port":
        argument = struct(self.keyed.argument, self.values, self.indices, self.first, self.count)
        return Port(f"Ranked<{self._item_types}>", argument)

    def staged(self, items: Ref, stride: int) -> "Port":
        return Port(f"Staged<Keyed<{self._item_types}>::Item>", struct(items, stride))

    def empty_items(self, p: Builder, per_row: int) -> Ref:
        return p.empty((self.rows, per_row, self.item_bytes), dtypes.uint8)


class Port(NamedTuple):
    """Where a kernel reads or writes items."""

    ctype: str
    argument: Packed


def split(p: Builder, rows: int, length: int, shortest: int, per_sm: int) -> tuple[int, int]:
    """The length of a row's segments and their number, for at most `per_sm` blocks on an SM."""
    count = max(p.gpu.processors * per_sm // rows, 1)
    segment = min(ceil_div(length, count * shortest) * shortest, _LONGEST_SEGMENT)
    return segment, ceil_div(length, segment)
