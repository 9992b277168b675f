"""The geometry of sliding windows."""

from typing import NamedTuple

from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.geometry import Shape


def per_axis(rank: int, least: int, **given: Shape) -> list[Shape]:
    """Each argument with an entry for every axis. One entry stands for all."""
    for name, values in given.items():
        if len(values) not in (1, rank) or any(value < least for value in values):
            raise ArgumentValueError(
                f"'{name}' is {values}; it must be one int or {rank}, each at least {least}"
            )
    return [values * (rank // len(values)) for values in given.values()]


class Windows(NamedTuple):
    """On each axis, tap t of window w reads position w * stride + t * dilation - padding.

    Positions outside the image hold zeros.
    """

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @property
    def spans(self) -> Shape:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation))

    def counts(self, size: Shape, name: str) -> Shape:
        """How many fit an image that is padded on both sides."""
        room = [n + 2 * pad - span for n, pad, span in zip(size, self.padding, self.spans)]
        if any(n < 0 for n in room):
            raise ArgumentValueError(
                f"'{name}' has size {size}; padded by {self.padding}, it is smaller than the "
                f"kernel, which spans {self.spans}"
            )
        return tuple(n // stride + 1 for n, stride in zip(room, self.stride))

    def reach(self, counts: Shape) -> Shape:
        """The position after the last that so many windows read."""
        terms = zip(counts, self.stride, self.spans, self.padding)
        return tuple((n - 1) * stride + span - pad for n, stride, span, pad in terms)

    def with_height(self) -> "Windows":
        """Windows along a line, as those on an image of height 1."""
        return Windows(
            (1, *self.kernel), (1, *self.stride), (0, *self.padding), (1, *self.dilation)
        )
