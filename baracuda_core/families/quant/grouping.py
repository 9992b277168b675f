"""Which elements share a scale."""

from math import prod
from typing import NamedTuple

from baracuda_core.base import geometry
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Number, Spec
from baracuda_core.families import checks


class Grouping(NamedTuple):
    data: Shape  # the tensor's, with its last axis split in two if that holds groups
    shared: Shape  # the scales', such that they broadcast against it
    stored: Shape  # the scales', as an op returns them

    @property
    def axes(self) -> list[int]:
        """Of `data`, along which a scale stays the same."""
        return [d for d, n in enumerate(self.shared) if n == 1]

    @property
    def is_rows(self) -> bool:
        """Whether each scale's elements are neighbours in row-major order."""
        within = [self.shared[d] == 1 for d, n in enumerate(self.data) if n != 1]
        return within == sorted(within)

    def check(self, **parameters: Spec | Number | None) -> None:
        """Axes of length 1 may come and go, and all may be flattened. A transpose is refused."""
        allowed = [_squeezed(shape) for shape in (self.stored, (prod(self.stored),))]
        for name, given in parameters.items():
            if given and _squeezed(given.shape) not in allowed:
                raise checks.bad_shape(name, given, f"be {self.stored}")


def _squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def grouping(shape: Shape, per: str, axis: int = 0, group_size: int = 1) -> Grouping:
    checks.one_of(("tensor", "channel", "token", "group"), per=per)
    if per == "tensor":
        return Grouping(shape, (1,) * len(shape), ())
    require(len(shape), "a 0-d tensor has no channels, tokens or groups")
    if per == "channel":
        axis = geometry.axis(axis, len(shape), "axis")
        shared = geometry.replaced((1,) * len(shape), axis, shape[axis])
        return Grouping(shape, shared, (shape[axis],))
    *tokens, length = shape
    if per == "token":
        return Grouping(shape, (*tokens, 1), (*tokens, 1))
    if 0 < length < group_size:  # as in PyTorch, a short row is one group
        group_size = length
    checks.divides(length, "elements of a row", group_size=group_size)
    stored = (*tokens, length // group_size)
    return Grouping((*stored, group_size), (*stored, 1), stored)
