"""The planner's side of kernels_cu/tile/groups.cuh."""

from typing import NamedTuple

from baracuda_core.backends.arguments import Packed, i32, struct
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.faults import Fault
from baracuda_core.backends.ref import Ref
from baracuda_core.base.errors import ArgumentValueError


class Routing(NamedTuple):
    """All are dense vectors."""

    sources: Ref | None = None
    targets: Ref | None = None
    weights: Ref | None = None
    blanks: Ref | None = None


class Groups(NamedTuple):
    ends: Ref  # a contiguous vector
    resumes: bool = False  # the first starts at the element before `ends`, and not at 0
    closes: bool = True  # the rows past the last are written too, as zeros
    trusted: bool = False  # our own kernel made the bounds, so they need no check

    def part(self, first: int, count: int) -> "Groups":
        ends, last = self.ends.narrow(0, first, count), first + count == self.ends.size
        return self._replace(ends=ends, resumes=first > 0, closes=self.closes and last)

    def most_tiles(self, rows: int, height: int) -> int:
        """However the rows are divided. Each group may end in a partial tile."""
        partial = min(self.ends.size + 1, rows)
        return partial + (rows - partial) // height

    def argument(self, p: Builder, length: int) -> Packed:
        sizes, flags = i32(self.ends.size, length), (self.resumes, self.closes, self.trusted)
        return struct(self.ends, sizes, *flags, p.raising(disordered(p)))


def disordered(p: Builder) -> Fault:
    message = "'offs' holds {}; it must ascend, from 0 to the axis's length"
    return p.fault(message, ArgumentValueError)
