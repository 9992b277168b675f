"""Two sums in one pass over their operands, carried as the parts of one complex sum."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.catalog.signature import constant
from baracuda_core.ir.operands import Constant, Input
from baracuda_core.ir.reducers import SUM
from baracuda_core.schedules.formulas import reduce


def paired_sums(
    p: Builder,
    term: str,
    dims: Sequence[int],
    outputs: Sequence[Ref | None],
    compute: DType,
    /,
    finish: str = "first, second",
    **values: Any,
) -> None:
    """As `reduce`, for a `term` that ends in `complex(a, b)`. Its operands stay real, and `finish`
    reads the sums of a and b as `first` and `second`."""

    def real(value: Any) -> Any:
        if isinstance(value, Ref):
            return Input(value, compute)
        return Constant(constant(value), compute) if type(value) in (int, float) else value

    finish = f"first = real(total); second = imag(total); {finish}"
    operands = {name: real(value) for name, value in values.items()}
    reduce(p, SUM, term, dims, outputs, finish=finish, compute=compute.complex, **operands)
