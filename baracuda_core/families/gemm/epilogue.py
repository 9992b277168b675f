"""What is done to a product before it is stored."""

from typing import Any, NamedTuple

from baracuda_core.backends.arguments import Packed
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Number
from baracuda_core.base.value import Ops, Value
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop, prelude_of

Scalar = Ref | Number

# Each activation's function in ir/definitions.py.
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu", "silu": "silu"}


def options(activation: str | None, dtype: DType) -> dict[str, Any]:
    """What a formula with that function is told, for results of `dtype`."""
    narrow = dtype.inexact and dtype.itemsize < 4
    approximate = "tanh" if activation == "gelu_tanh" else "none"
    return {"approximate": approximate, "narrow": narrow} if activation else {}


def check_activation(activation: str | None) -> None:
    require(
        activation is None or activation in ACTIVATIONS,
        f"'activation' is {activation!r}; use one of {', '.join(ACTIVATIONS)}",
    )


def before_activation(ops: Ops, grad: Value, activation: str, y: Value) -> Value:
    """The gradient of y, from that of activation(y)."""
    formula = f"{ACTIVATIONS[activation]}_backward(y, grad)"
    inner: Value = ops.map(formula, y.dtype, grad=grad, y=y, **options(activation, y.dtype))
    return inner


class Epilogue(NamedTuple):
    """activation(alpha * scale_a * scale_b * product + beta * addend + bias), less what is None.

    Where beta is 0 the addend is ignored, NaN and all. With `limits`, the result is rounded half to
    even and clamped, and NaN gives 0.
    """

    alpha: Scalar | None = None
    scale_a: Ref | None = None  # one number, or a column
    scale_b: Ref | None = None  # one number, or a row
    beta: Scalar | None = None
    addend: Ref | None = None
    bias: Ref | None = None  # a row
    activation: str | None = None
    limits: tuple[int, int] | None = None

    @property
    def is_empty(self) -> bool:
        return all(part is None for part in self)

    def operands(self, output: Ref) -> dict[str, Any]:
        given = {n: part for n, part in self._asdict().items() if isinstance(part, Ref | Number)}
        return given | options(self.activation, output.dtype)

    @property
    def formula(self) -> str:
        """In `y`, the product, and `operands`. It leaves what it activates in `unactivated`."""
        factors = [name for name in ("alpha", "scale_a", "scale_b") if getattr(self, name)]
        lines = [f"y = y * {factor}" for factor in factors]
        if self.addend:
            lines += [
                "y = y if beta == 0 else y + beta * addend" if self.beta else "y = y + addend"
            ]
        if self.bias:
            lines += ["y = y + bias"]
        if self.activation:
            lines += [f"unactivated = y; y = {ACTIVATIONS[self.activation]}(y)"]
        if self.limits:
            low, high = (f"cast({limit}.0)" for limit in self.limits)
            lines += [f"y = cast(0) if isnan(y) else minimum(maximum(rint(y), {low}), {high})"]
        return "; ".join([*lines, "y"])

    def apply(
        self, p: Builder, output: Ref, product: Ref | float, compute: DType | None = None
    ) -> None:
        """As a pass of its own. `product` may be `output`."""
        if product is not output or not self.is_empty:
            compute = compute or output.dtype.wide
            elementwise(p, self.formula, output, compute, y=product, **self.operands(output))

    def loop(self, output: Ref, compute: DType, unactivated: Ref | None = None) -> Loop:
        """Over the sums in a kernel's registers."""
        formula, outputs = self.formula + ", unactivated" * bool(unactivated), [output, unactivated]
        return epilogue_loop(formula, outputs, compute, y=Sums(compute), **self.operands(output))


def one_by_one(p: Builder, loop: Loop) -> tuple[str, str, list[Packed]]:
    """For `finish` in gemm/epilogue.cuh: a prelude, and the types and arguments of the operands."""
    every = [kinds.Output(loop.targets[0], 0), *loop.operands]
    types = ", ".join(operand.ctype("kStrided", "Array<i64, 2>") for operand in every)
    strides = [loop.strides(operand)[::-1] for operand in every]
    return prelude_of(loop), types, kinds.arguments(p, every, strides, "i64")
