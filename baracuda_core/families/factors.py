"""The gradient of a product: each factor takes the product of the others."""

from typing import Any, NamedTuple

from baracuda_core.base import dtypes
from baracuda_core.base.value import Ops, Value

# A lone zero among the others stays in the formula, since the second derivative needs it.
_OF_OTHERS = """
others = count - flag
rest = g * conj(product / factor)
rest if others == 0 else rest * conj(zeros - zero) if others == 1 and isfinite(rest) else cast(0)"""


class Factors(NamedTuple):
    """With the zeros set apart, as none divides. A product's are their product and their sums."""

    nonzero: Value
    zeros: Value
    flags: Value

    @staticmethod
    def of(ops: Ops, x: Value) -> "Factors":
        formula = "z = x == cast(0); cast(1) if z else x, x if z else cast(0), z"
        return Factors(*ops.map(formula, (x.dtype.wide, x.dtype.wide, dtypes.int32), x=x))

    def gradient(self, ops: Ops, grad: Value, whole: "Factors") -> Any:
        own = dict(zip(("factor", "zero", "flag"), self))
        totals = dict(zip(("product", "zeros", "count"), whole))
        return ops.map(_OF_OTHERS, grad.dtype, g=grad, **own, **totals)
