"""Windows for spectral analysis. Each is a formula of the offset from its middle."""

from collections.abc import Sequence
from typing import Any

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import DType
from baracuda_core.base.spec import Spec
from baracuda_core.families.shape.creation import sized
from baracuda_core.ir.operands import Exact, Position
from baracuda_core.schedules.formulas import elementwise


def infer(M: int, dtype: DType | None) -> Spec:
    return sized((M,), dtype or dtypes.float32, "M")


def _cosine_sum(weights: Sequence[float]) -> tuple[str, dict[str, Any]]:
    """From the middle, every term has the same sign."""
    terms = (f"total = total + a{k} * cos({k} * angle)" for k in range(1, len(weights)))
    formula = "\n".join(["angle = 2 * pi * x / span; total = a0", *terms, "total"])
    return formula, {f"a{k}": weight for k, weight in enumerate(weights)}


def plan(
    p: Builder,
    M: int,
    sym: bool,
    arguments: dict[str, Any],
    output: Ref,
    center: float | None = None,
    alpha: float | None = None,
    a: Sequence[float] = (),
    *,
    shape: str = "",
    cosines: Sequence[float] = (),
) -> None:
    values: dict[str, Any] = {n: value for n, value in arguments.items() if type(value) is float}
    if not shape:
        shape, values = _cosine_sum((a or cosines) if alpha is None else (alpha, 1 - alpha))
    if M == 1 and center is None:
        shape = "1.0"
    span = M - sym
    # Twice the offset is an integer, and so exact at any length.
    offset = "0.5 * cast(2 * n - length)" if center is None else "cast(n) - center"
    values |= {"n": Position((M,)), "length": Exact(span), "span": span}
    elementwise(p, f"x = {offset}\n{shape}", output, output.dtype, **values)
