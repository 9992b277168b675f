"""The gate of moe_mlp, as formulas of the gate's projection `a` and the up projection `b`."""

from typing import Any, NamedTuple, TypeVar

from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.value import Value
from baracuda_core.families import checks
from baracuda_core.families.gemm.epilogue import ACTIVATIONS, options

V = TypeVar("V", bound=Value)

_CLAMPED = "clamped_swiglu"
_ALPHA, _LIMIT = 1.702, 7.0  # gpt-oss's
_FUNCTIONS = ACTIVATIONS | {"sigmoid": "logistic"}
_CLAMPS = """u = a if limit is None else limit if a > limit else a
v = b if limit is None else limit if b > limit else -limit if b < -limit else b
"""


class Gate(NamedTuple):
    activation: str
    alpha: float | None
    limit: float | None
    interleaved: bool

    @staticmethod
    def of(arguments: dict[str, Any]) -> "Gate":
        return Gate(*(arguments[name] for name in Gate._fields))

    def check(self) -> None:
        checks.one_of([*_FUNCTIONS, _CLAMPED], activation=self.activation)
        checks.positive(limit=self.limit)
        require(
            self.alpha is None or self.activation == _CLAMPED,
            f"'alpha' is for {_CLAMPED!r}, and 'activation' is {self.activation!r}",
        )

    def values(self, dtype: DType) -> dict[str, Any]:
        """What the formulas are told, for projections of `dtype`."""
        found = options(self.activation, dtype) | {"limit": self.limit}
        if self.activation == _CLAMPED:
            alpha = _ALPHA if self.alpha is None else self.alpha
            found |= {"alpha": alpha, "limit": self.limit or _LIMIT}
        return found

    @property
    def forward(self) -> str:
        """Statements that give `hidden`."""
        if self.activation == _CLAMPED:
            return _CLAMPS + "v = v + 1; f = u * logistic(alpha * u); hidden = f * v\n"
        return _CLAMPS + f"f = {_FUNCTIONS[self.activation]}(u); hidden = f * v\n"

    @property
    def backward(self) -> str:
        """Those, and `da` and `db` from `g`, the gradient of `weight * hidden`."""
        function = _FUNCTIONS.get(self.activation)
        slope = f"{function}_backward(u, " if function else "silu_backward(alpha * u, "
        lines = f"gw = g * weight; da = {slope}gw * v); db = gw * f\n"
        lines += "da = da if limit is None else 0 if a > limit else da\n"
        return self.forward + lines + "db = db if limit is None else 0 if abs(b) > limit else db\n"


def halves(whole: V, dim: int, interleaved: bool = False) -> tuple[V, V]:
    """The gate's part of an axis, and the up projection's."""
    before, half, after = whole.shape[:dim], whole.shape[dim] // 2, whole.shape[dim + 1 :]
    if not interleaved:
        return whole.narrow(dim, 0, half), whole.narrow(dim, half, half)
    pairs = whole.reshape(*before, half, 2, *after)
    a, b = (pairs.narrow(dim + 1, i, 1).squeeze(dim + 1) for i in (0, 1))
    return a, b
