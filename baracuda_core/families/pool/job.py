"""One pooling, as the host and the kernels are told of it."""

from collections.abc import Sequence
from math import inf, isinf, prod
from typing import NamedTuple

from baracuda_core.families.pool.windows import Axis


class Job(NamedTuple):
    """finish(the mean or the maximum of term(x)); the formulas may read the order `p`."""

    axes: Sequence[Axis]
    maximum: bool
    counts_padding: bool = True
    divisor: int = 0  # of every sum, if it is not 0
    term: str = "x"
    finish: str = "value"
    order: float = 1
    fill: float | None = None  # an x that changes nothing, if the usual one does not serve

    @property
    def padding_value(self) -> float:
        return (-inf if self.maximum else 0) if self.fill is None else self.fill

    @property
    def margins(self) -> list[int]:
        return [axis.padding * self.counts_padding for axis in self.axes]


def norm_job(axes: Sequence[Axis], order: float) -> Job:
    """lp_pool. As in PyTorch, a window that is cut short is scaled up to a whole one."""
    taps = prod(axis.kernel for axis in axes)
    if isinf(order):
        term, finish = ("abs(x)", "value") if order > 0 else ("-abs(x)", "-value")
    elif order in (1, 2):
        term, finish = (
            ("x", f"value * {taps}") if order == 1 else ("x * x", f"sqrt(value * {taps})")
        )
    else:
        term, finish = "pow(x, p)", f"pow(value * {taps}, 1 / p)"
    return Job(axes, isinf(order), True, 0, term, finish, order, 0 if order > 0 else inf)
