"""What is done to a product before it is stored."""

from typing import NamedTuple

from baracuda_core.backends.arguments import Packed
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base.dtypes import DType
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import broadcast_strides
from baracuda_core.base.spec import Number
from baracuda_core.base.value import Ops, Value
from baracuda_core.ir import formula, to_cuda
from baracuda_core.ir import operands as kinds
from baracuda_core.ir.loops import Loop
from baracuda_core.schedules.formulas import elementwise
from baracuda_core.schedules.product.epilogue import Sums, epilogue_loop

Scalar = Ref | Number

# Each activation and its slope, as formulas in y. (1 + tanh(u)) / 2 is written sigmoid(2u), and
# (1 + erf(u)) / 2 as erfc(-u) / 2, so that neither cancels in the negative tail.
_GATE = "s = sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))"
ACTIVATIONS = {
    "relu": ("y = maximum(y, cast(0))", "slope = cast(y > 0)"),
    "gelu": (
        "y = 0.5 * y * erfc(-0.7071067811865476 * y)",
        "slope = 0.5 * erfc(-0.7071067811865476 * y) + 0.3989422804014327 * y * exp(-0.5 * y * y)",
    ),
    "gelu_tanh": (
        f"{_GATE}; y = y * s",
        f"{_GATE}; slope = s + y * s * (1 - s) * 1.5957691216057308 * (1 + 0.134145 * y * y)",
    ),
    "silu": ("y = y * sigmoid(y)", "s = sigmoid(y); slope = s * (1 + y * (1 - s))"),
}


def check_activation(activation: str | None) -> None:
    require(
        activation is None or activation in ACTIVATIONS,
        f"'activation' is {activation!r}; use one of {', '.join(ACTIVATIONS)}",
    )


def before_activation(ops: Ops, grad: Value, activation: str, y: Value) -> Value:
    """The gradient of y, from that of activation(y)."""
    inner: Value = ops.map(f"{ACTIVATIONS[activation][1]}; grad * slope", y.dtype, grad=grad, y=y)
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

    @property
    def operands(self) -> dict[str, Scalar]:
        return {n: part for n, part in self._asdict().items() if isinstance(part, Ref | Number)}

    @property
    def formula(self) -> str:
        """In `y`, the product, and `operands`."""
        factors = [name for name in ("alpha", "scale_a", "scale_b") if getattr(self, name)]
        lines = [f"y = y * {factor}" for factor in factors]
        if self.addend:
            lines += [
                "y = y if beta == 0 else y + beta * addend" if self.beta else "y = y + addend"
            ]
        if self.bias:
            lines += ["y = y + bias"]
        if self.activation:
            lines += [ACTIVATIONS[self.activation][0]]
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
            elementwise(p, self.formula, output, compute, y=product, **self.operands)

    def loop(self, output: Ref, compute: DType) -> Loop:
        """Over the sums in a kernel's registers."""
        return epilogue_loop(self.formula, [output], compute, y=Sums(compute), **self.operands)

    def fused(self, p: Builder, output: Ref, compute: DType) -> tuple[str, str, list[Packed]]:
        """For `finish` in epilogue.cuh: a prelude that defines Formula, and the operands' types and
        arguments. `output` is a matrix with dense rows."""
        operands, typed, statics = kinds.named(self.operands, compute)
        results = formula.read(self.formula, (*typed, ("y", compute)), compute, statics)
        *parameters, product = to_cuda.operands(len(operands) + 1, 1)
        apply = to_cuda.function("apply", [product, *parameters], results)
        every = [kinds.Output(output, 0), *operands]
        strides = [broadcast_strides(o.shape, o.strides, output.shape)[::-1] for o in every]
        accesses = ["kDense", *["kStrided"] * len(operands)]
        return (
            to_cuda.struct([apply], results),
            ", ".join(o.ctype(access, "Array<i64, 2>") for o, access in zip(every, accesses)),
            kinds.arguments(p, every, strides, "i64"),
        )
