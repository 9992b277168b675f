"""The integers that values are rounded to, and the formulas that round them."""

from typing import NamedTuple, Self

import numpy as np

from baracuda_core.base.dtypes import DType, int8, int16, int32, uint8, uint16
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.families import checks

_EXACT_IN_FLOAT32 = 2**24


class Codes(NamedTuple):
    low: int
    high: int
    # PyTorch adds the zero point before it rounds for tokens and groups, and otherwise after.
    shifts_first: bool = False

    @classmethod
    def of(cls, dtype: DType, quant_min: int | None, quant_max: int | None, per: str) -> Self:
        checks.dtype(int8, uint8, int16, uint16, int32, dtype=dtype)
        limits = np.iinfo(dtype.name)
        low = limits.min if quant_min is None else quant_min
        high = limits.max if quant_max is None else quant_max
        if not limits.min <= low <= high <= limits.max:
            raise ArgumentValueError(
                f"'quant_min' and 'quant_max' are {low} and {high}; they must ascend, within"
                f" {dtype}'s [{limits.min}, {limits.max}]"
            )
        return cls(low, high, per in ("token", "group"))

    def _limits(self) -> tuple[str, str]:
        to = "cast" if max(-self.low, self.high) <= _EXACT_IN_FLOAT32 else "float64"
        return f"{to}({self.low})", f"{to}({self.high})"

    def rounded(self, on_host: bool = False) -> str:
        """A statement that makes `q` from `x`, `inverse` and `zero`."""
        if not self.shifts_first:
            return "q = rint(x * inverse) + zero"
        # The product must be rounded on its own. A GPU compiler would fuse it with the sum.
        return f"q = rint({'x * inverse' if on_host else 'fma(x, inverse, cast(0))'} + zero)"

    @property
    def unclipped(self) -> str:
        low, high = self._limits()
        return f"(q >= {low} and q <= {high})"

    @property
    def clipped(self) -> str:
        """NaN gives the lowest code."""
        low, high = self._limits()
        return f"fmin(fmax({low.partition('(')[0]}(q), {low}), {high})"

    @property
    def stored(self) -> str:
        """NaN gives 0."""
        return f"(0 if isnan(q) else int32({self.clipped}))"
