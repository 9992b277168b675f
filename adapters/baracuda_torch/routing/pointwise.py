"""aten's elementwise ops that the registry has under another name, or as a short formula."""

from typing import Any

from baracuda_core.base.dtypes import bool_
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    INPUT,
    decline_if,
    dense,
    filled,
    gradients,
    translates,
)


def _mapped(ops: Ops, formula: str, count: int = 1, /, **given: Any) -> Any:
    """Of floats of one dtype, and perhaps a mask."""
    dtypes = [x.dtype for x in given.values() if isinstance(x, Value) and x.dtype is not bool_]
    decline_if(len({*dtypes}) != 1 or dtypes[0].kind != "float")
    decline_if(any(isinstance(x, complex) for x in given.values()))
    return ops.map(formula, dtypes[0] if count == 1 else dtypes[:1] * count, **given)


def _formula(name: str, formula: str) -> None:
    translates(name)(lambda ops, **given: _mapped(ops, formula, **given))


for _name, _text in {
    "sigmoid_backward": "grad_output * output * (1 - output)",
    "tanh_backward": "grad_output * (1 - output * output)",
    "threshold_backward": "0 if self <= threshold else grad_output",
    "native_dropout_backward": "grad_output * (scale if mask else 0)",
    "_prelu_kernel": "self if self > 0 else weight * self",
}.items():
    _formula(_name, _text)


def _renamed(name: str, *overloads: str) -> None:
    translates(*overloads)(lambda ops, **given: getattr(ops, name)(*given.values()))


_renamed("bitwise_left_shift", "__lshift__.Scalar", "__lshift__.Tensor")
_renamed("bitwise_right_shift", "__rshift__.Scalar", "__rshift__.Tensor")
_renamed("conj_physical", "_conj_physical")
_renamed("all", "_is_all_true")
_renamed("any", "_is_any_true")


@translates("pow.Tensor_Scalar")
def _power(ops: Ops, self: Value, exponent: Any) -> Any:
    if self.dtype.kind == "float" and exponent in (2, 3, 4):
        return ops.integer_pow(self, int(exponent))
    simple = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
    if self.dtype.kind == "float" and exponent in simple:
        return getattr(ops, simple[exponent])(self)
    decline_if(not self.dtype.inexact and not (type(exponent) is int and exponent >= 0))
    return ops.pow(self, exponent)


@translates("leaky_relu_backward")
def _leaky_relu_backward(
    ops: Ops, grad_output: Value, self: Value, negative_slope: float, self_is_result: bool
) -> Any:
    decline_if(self_is_result and negative_slope < 0)
    return gradients("leaky_relu", grad_output, INPUT, {}, self, negative_slope)[0]


@translates("elu")
def _elu(ops: Ops, **given: Any) -> Any:
    return _mapped(
        ops, "scale * (self if self > 0 else alpha * expm1(self * input_scale))", **given
    )


@translates("elu_backward")
def _elu_backward(ops: Ops, is_result: bool, self_or_result: Value, **given: Any) -> Any:
    decline_if(is_result and given["alpha"] < 0)
    slope = "x + alpha * scale" if is_result else "alpha * scale * exp(x * input_scale)"
    formula = f"grad_output * (input_scale * ({slope}) if x <= 0 else scale)"
    return _mapped(ops, formula, x=self_or_result, **given)


@translates("rrelu_with_noise_backward")
def _rrelu_backward(
    ops: Ops, grad_output: Value, self: Value, noise: Value, training: bool, **given: Any
) -> Any:
    if training:
        return _mapped(ops, "g * noise", g=grad_output, noise=noise)
    slope = (given["lower"] + given["upper"]) / 2
    decline_if(given["self_is_result"] and slope < 0)
    return _mapped(ops, "g if x > 0 else g * slope", g=grad_output, x=self, slope=slope)


@translates("_prelu_kernel_backward")
def _prelu_backward(ops: Ops, grad_output: Value, self: Value, weight: Value) -> Any:
    """Autograd sums the weight's."""
    formula = "(g if x > 0 else w * g), (0 if x > 0 else x * g)"
    return _mapped(ops, formula, 2, g=grad_output, x=self, w=weight)


@translates("log_sigmoid_forward")
def _log_sigmoid(ops: Ops, self: Value) -> Any:
    """Only the CPU's backward kernel reads the second result."""
    saved = _mapped(ops, "exp(-abs(x))", x=self) if self.device == "cpu" else filled(self, [0])
    return dense(ops.logsigmoid(self)), dense(saved)


@translates("log_sigmoid_backward")
def _log_sigmoid_backward(ops: Ops, grad_output: Value, self: Value, buffer: Value) -> Any:
    return gradients("logsigmoid", grad_output, INPUT, {}, self)[0]
