"""Quantising with given scales and zero points, the way back, and the gradients of both."""

from collections.abc import Mapping
from typing import Any, Literal

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import GROUPS, DType
from baracuda_core.base.errors import ArgumentValueError
from baracuda_core.base.spec import Number, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.catalog.op import Op
from baracuda_core.families import checks
from baracuda_core.families.quant.codes import Codes
from baracuda_core.families.quant.grouping import grouping
from baracuda_core.ir.operands import Alarm, Exact
from baracuda_core.schedules.formulas import elementwise

Arguments = Mapping[str, Any]

# Fake quantisation takes its scale as a float32, whatever the input is.
_FAKE_SCALE = "step = float32(scale); inverse = cast(1 / step)"
Per = Literal["tensor", "channel", "token", "group"]


class _Call:
    """The arguments, which PyTorch names differently from op to op."""

    def __init__(self, per: Per, arguments: Arguments) -> None:
        self.per, self.arguments = per, arguments
        self.data = arguments["input" if "input" in arguments else "grad"]
        plural = "s" * ("scales" in arguments)
        names = f"scale{plural}", f"zero_point{plural}"
        self.named: dict[str, Any] = {name: arguments.get(name) for name in names}
        self.scale, self.zero = self.named.values()
        self.groups = grouping(
            self.data.shape, self.per, arguments.get("axis", 0), arguments.get("group_size", 1)
        )

    def check(self) -> None:
        self.groups.check(**self.named)
        checks.kind("float", "int", "uint", **self.named)

    def codes(self, dtype: DType) -> Codes:
        return Codes.of(dtype, self.arguments["quant_min"], self.arguments["quant_max"], self.per)

    @property
    def fake_codes(self) -> Codes:
        shifts_first = self.per == "channel" and self.zero.dtype.inexact
        return self.codes(dtypes.int32)._replace(shifts_first=shifts_first)

    def compute(self, dtype: DType) -> DType:
        """Scales for channels, tokens or groups take part in promotion, as in PyTorch."""
        promotes = self.per != "tensor" and self.scale.dtype is dtypes.float64
        return dtypes.float64 if promotes else dtype.wide

    def split(self, tensor: Any) -> Any:
        return tensor.reshape(*self.groups.data)

    def operands(self) -> dict[str, Any]:
        scale, zero = (
            value.reshape(*self.groups.shared) if isinstance(value, Value) else value or 0
            for value in self.named.values()
        )
        return {"x": self.split(self.data), "scale": scale, "zero": zero}

    def plan_rounding(
        self, p: Builder, codes: Codes, result: str, output: Ref, **more: Ref
    ) -> None:
        operands = self.operands() | {name: self.split(ref) for name, ref in more.items()}
        if isinstance(self.scale, Number):  # whose reciprocal PyTorch takes in float64
            operands["scale"] = Exact(self.scale)
        formula = f"inverse = cast(1.0 / scale); {codes.rounded(p.on_host)}; {result}"
        elementwise(p, formula, self.split(output), self.compute(self.data.dtype), **operands)


def infer_quantize(arguments: Arguments, input: Spec, dtype: DType, *, per: Per) -> Spec:
    call = _Call(per, arguments)
    call.check()
    call.codes(dtype)
    return input.like(dtype)


def plan_quantize(p: Builder, arguments: Arguments, output: Ref, *, per: Per) -> None:
    call = _Call(per, arguments)
    codes = call.codes(output.dtype)
    call.plan_rounding(p, codes, codes.stored, output)


def infer_quantize_backward(
    arguments: Arguments, grad: Spec, input: Spec, dtype: DType, *, per: Per
) -> Spec:
    checks.shape(input.shape, grad=grad)
    checks.dtype(*GROUPS["floats"], grad=grad)
    return infer_quantize(arguments, input, dtype, per=per).like(input.dtype)


def plan_quantize_backward(
    p: Builder, arguments: Arguments, grad: Ref, dtype: DType, output: Ref, *, per: Per
) -> None:
    call = _Call(per, arguments)
    codes = call.codes(dtype)
    result = f"grad * inverse if {codes.unclipped} else 0"
    call.plan_rounding(p, codes, result, output, grad=grad)


def infer_dequantize(
    op: Op, arguments: Arguments, input: Spec, dtype: DType | None, *, per: Per
) -> Spec:
    call, name = _Call(per, arguments), op.names[-1]
    call.check()
    checks.dtype(dtype or input.dtype, input=input)
    call.codes(input.dtype)
    checks.dtype(*GROUPS["floats"], **{name: arguments[name]})
    return input.like(arguments[name] or dtypes.float32)


def infer_dequantize_backward(arguments: Arguments, grad: Spec, *, per: Per) -> Spec:
    _Call(per, arguments).check()
    return grad.like(grad.dtype)


def plan_dequantize(p: Builder, arguments: Arguments, output: Ref, *, per: Per) -> None:
    """Also its backward op, which has no zero point."""
    call = _Call(per, arguments)
    formula = "(x - zero) * scale" if call.zero else "x * scale"
    elementwise(p, formula, call.split(output), call.compute(output.dtype), **call.operands())


def dequantize_gradient(
    ops: Ops, needs: set[str], arguments: Arguments, grad: Value, *, per: Per
) -> dict[str, Value]:
    call, found = _Call(per, arguments), {}
    for (name, value), formula in zip(call.named.items(), ("(x - zero) * grad", "-scale * grad")):
        if name in needs:
            wide = dtypes.promote_types(grad.dtype.wide, value.dtype)
            terms = ops.map(formula, wide, grad=call.split(grad), **call.operands())
            found[name] = terms.sum_to(call.groups.shared).reshape(*value.shape)
    return found


def infer_fake(arguments: Arguments, input: Spec, *, per: Per) -> Spec:
    call = _Call(per, arguments)
    call.check()
    call.codes(dtypes.int32)
    return input.like(input.dtype)


def plan_fake(p: Builder, arguments: Arguments, output: Ref, *, per: Per) -> None:
    call = _Call(per, arguments)
    codes, operands = call.fake_codes, call.operands()
    result = f"(cast({codes.clipped}) - zero) * step"
    if not call.zero.dtype.inexact:
        message = f"'zero_point' holds {{}}; it must lie in [{codes.low}, {codes.high}]"
        operands["outside"] = Alarm(p.fault(message, ArgumentValueError))
        fits = f"zero >= {codes.low} and zero <= {codes.high}"
        result = f"{result} if {fits} else cast(outside[int64(zero)]) + nan"
    formula = f"{_FAKE_SCALE}; {codes.rounded(p.on_host)}; {result}"
    elementwise(p, formula, output, output.dtype.wide, **operands)


def fake_gradient(ops: Ops, arguments: Arguments, grad: Value, *, per: Per) -> Value:
    call = _Call(per, arguments)
    codes = call.fake_codes
    # A float64 scale must not widen the arithmetic, or the mask would not be the forward pass's.
    operands = {
        name: value.to(grad.dtype.wide)
        if isinstance(value, Value) and value.dtype is dtypes.float64
        else value
        for name, value in call.operands().items()
    }
    formula = f"{_FAKE_SCALE}; {codes.rounded()}; grad if {codes.unclipped} else 0"
    result: Value = ops.map(formula, grad.dtype, grad=grad, **operands)
    return result
