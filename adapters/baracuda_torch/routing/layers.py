"""aten's layers and their backward ops, whose signatures differ from the public functions'."""

from math import inf, prod
from typing import Any

from torch import Tensor

from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    REDUCTIONS,
    decline_if,
    filled,
    gradients,
    in_order,
    results,
    translates,
    unread,
)

_AFFINE = ("input", "weight", "bias")
_INPUT = {"input": True}


@translates("pow.Tensor_Scalar")
def _power(ops: Ops, self: Value, exponent: Any) -> Any:
    if self.dtype.kind == "float" and exponent in (2, 3, 4):
        return ops.integer_pow(self, int(exponent))
    simple = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}
    if self.dtype.kind == "float" and exponent in simple:
        return getattr(ops, simple[exponent])(self)
    decline_if(not self.dtype.inexact and not (type(exponent) is int and exponent >= 0))
    return ops.pow(self, exponent)


@translates("threshold_backward")
def _threshold_backward(ops: Ops, grad_output: Value, self: Value, threshold: float) -> Any:
    return gradients("threshold", grad_output, _INPUT, {}, self, threshold, 0.0)[0]


@translates("leaky_relu_backward")
def _leaky_relu_backward(
    ops: Ops, grad_output: Value, self: Value, negative_slope: float, self_is_result: bool
) -> Any:
    decline_if(self_is_result and negative_slope < 0)
    return gradients("leaky_relu", grad_output, _INPUT, {}, self, negative_slope)[0]


def _from_output(aten_name: str, formula: str) -> None:
    @translates(aten_name)
    def backward(ops: Ops, grad_output: Value, output: Value) -> Any:
        decline_if(output.dtype.kind != "float" or output.dtype != grad_output.dtype)
        return ops.map(formula, output.dtype, g=grad_output, y=output)


_from_output("sigmoid_backward", "g * y * (1 - y)")
_from_output("tanh_backward", "g * (1 - y * y)")


def _softmax(name: str, gradient: str) -> None:
    @translates(f"_{name}")
    def forward(ops: Ops, self: Value, dim: int, half_to_float: bool) -> Any:
        made = getattr(ops, name)(self, dim, dtype=float32 if half_to_float else None)
        return in_order(made, range(made.ndim))

    @translates(f"_{name}_backward_data")
    def backward(ops: Ops, grad_output: Value, output: Value, dim: int, input_dtype: DType) -> Any:
        return ops.along(gradient, [dim], input_dtype, g=grad_output, y=output)


_softmax("softmax", "y * (g - sum(g * y))")
_softmax("log_softmax", "g - exp_approx(y) * sum(g)")


@translates("_safe_softmax")
def _safe_softmax(ops: Ops, self: Value, dim: int, dtype: DType | None) -> Any:
    hidden = ops.eq(ops.amax(self, dim, True), -inf)
    return ops.masked_fill(ops.softmax(self, dim, dtype=dtype), hidden, 0)


@translates("embedding")
def _embedding(ops: Ops, weight: Value, indices: Value, **_: Any) -> Any:
    return ops.embedding(indices, weight)


@translates("embedding_dense_backward")
def _embedding_backward(
    ops: Ops,
    grad_output: Value,
    indices: Value,
    num_weights: int,
    padding_idx: int,
    **options: bool,
) -> Any:
    weight = unread(grad_output, num_weights, grad_output.shape[-1])
    arguments = indices, weight, None if padding_idx < 0 else padding_idx
    return gradients("embedding", grad_output, {"weight": True}, {}, *arguments, **options)[0]


@translates("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(ops: Ops, self: Value, reduction: int, **options: Any) -> tuple[Value, Value]:
    """The second result is the weight of all targets, of which only the mean has any use."""
    loss, divisor, *_ = results(ops, "nll_loss", self, reduction=REDUCTIONS[reduction], **options)
    return loss, filled(self, ()) if divisor is None else divisor.to(self.dtype)


@translates("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    ops: Ops, grad_output: Value, self: Value, reduction: int, total_weight: Value, **options: Any
) -> Any:
    known, options["reduction"] = {"divisor": total_weight}, REDUCTIONS[reduction]
    return gradients("nll_loss", grad_output, _INPUT, known, self, **options)[0]


def _convolution(
    weight: Value, transposed: bool, output_padding: list[int], **options: Any
) -> tuple[str, dict[str, Any]]:
    decline_if(weight.ndim not in (3, 4, 5))
    if transposed:
        return f"conv_transpose{weight.ndim - 2}d", {**options, "output_padding": output_padding}
    return f"conv{weight.ndim - 2}d", options


@translates("convolution")
def _convolve(ops: Ops, input: Value, weight: Value, bias: Value | None, **options: Any) -> Any:
    name, options = _convolution(weight, **options)
    return getattr(ops, name)(input, weight, bias, **options)


@translates("convolution_backward")
def _convolve_backward(
    ops: Ops,
    grad_output: Value,
    input: Value,
    weight: Value,
    bias_sizes: list[int] | None,
    output_mask: list[bool],
    **options: Any,
) -> Any:
    name, options = _convolution(weight, **options)
    bias, wanted = unread(weight, grad_output.shape[1]), dict(zip(_AFFINE, output_mask))
    return gradients(name, grad_output, wanted, {}, input, weight, bias, **options)


def _max_pool(rank: int) -> None:
    name = f"max_pool{rank}d"

    @translates(f"{name}_with_indices")
    def forward(ops: Ops, self: Value, stride: list[int], **options: Any) -> Any:
        return tuple(
            getattr(ops, name)(self, stride=stride or None, return_indices=True, **options)
        )

    @translates(f"{name}_with_indices_backward")
    def backward(ops: Ops, grad_output: Value, self: Value, indices: Value, **_: Any) -> Any:
        """By the indices: a second derivative passes a `self` that they did not come from."""
        planes, *flat = (
            x.reshape(*x.shape[:-rank], prod(x.shape[-rank:]))
            for x in (unread(self, *self.shape), indices, grad_output)
        )
        return in_order(ops.scatter_add(planes, -1, *flat), range(planes.ndim)).reshape(*self.shape)


_max_pool(2)
_max_pool(3)


@translates("_adaptive_avg_pool2d_backward")
def _adaptive_pool_backward(ops: Ops, grad_output: Value, self: Value) -> Any:
    size = tuple(grad_output.shape[-2:])
    return gradients("adaptive_avg_pool2d", grad_output, _INPUT, {}, self, size)[0]


def _statistics(x: Value, weight: Value | None, shape: Any, *wide: Value) -> list[Value]:
    """On the CPU, PyTorch keeps them in the dtype of the parameters."""
    dtype = (x if weight is None else weight).dtype if x.device == "cpu" else wide[0].dtype
    return [each.to(dtype).reshape(*shape) for each in wide]


def _row_shape(input: Value, normalized_shape: list[int]) -> list[int]:
    return [*input.shape[: -len(normalized_shape)], *[1] * len(normalized_shape)]


@translates("native_layer_norm")
def _layer_norm(
    ops: Ops, input: Value, normalized_shape: list[int], weight: Any, **options: Any
) -> Any:
    y, *wide = results(ops, "layer_norm", input, normalized_shape, weight, **options)
    return y, *_statistics(input, weight, _row_shape(input, normalized_shape), *wide)


@translates("native_layer_norm_backward")
def _layer_norm_backward(
    ops: Ops, grad_out: Value, mean: Value, rstd: Value, output_mask: list[bool], **arguments: Any
) -> Any:
    wanted, known = dict(zip(_AFFINE, output_mask)), {"mean": mean, "rstd": rstd}
    return gradients("layer_norm", grad_out, wanted, known, **arguments)


@translates("_fused_rms_norm")
def _rms_norm(ops: Ops, input: Value, normalized_shape: list[int], **options: Any) -> Any:
    y, rstd = results(ops, "rms_norm", input, normalized_shape, **options)
    return y, rstd.reshape(*_row_shape(input, normalized_shape))


@translates("_fused_rms_norm_backward")
def _rms_norm_backward(
    ops: Ops, grad_out: Value, rstd: Value, output_mask: list[bool], **arguments: Any
) -> Any:
    wanted = dict(zip(_AFFINE, output_mask))
    return gradients("rms_norm", grad_out, wanted, {"rstd": rstd}, **arguments)


def _channel_gradients(
    name: str,
    grad: Value,
    mask: list[bool],
    known: Any,
    input: Value,
    weight: Any,
    **options: Any,
) -> Any:
    """aten may ask for the gradient of a bias that it does not pass."""
    decline_if(weight is None and mask[1])
    bias = unread(input if weight is None else weight, input.shape[1])
    wanted = dict(zip(_AFFINE, mask))
    return gradients(name, grad, wanted, known, input, weight=weight, bias=bias, **options)


@translates("native_group_norm")
def _group_norm(
    ops: Ops, input: Value, weight: Any, bias: Any, group: int, eps: float, **_: Any
) -> Any:
    y, *wide = results(ops, "group_norm", input, group, weight, bias, eps)
    return y, *_statistics(input, weight, wide[0].shape, *wide)


@translates("native_group_norm_backward")
def _group_norm_backward(
    ops: Ops,
    grad_out: Value,
    input: Value,
    weight: Any,
    group: int,
    output_mask: list[bool],
    **given: Any,
) -> Any:
    arguments = grad_out, output_mask, given, input, weight
    return _channel_gradients("group_norm", *arguments, num_groups=group)


@translates("native_batch_norm")
def _batch_norm(
    ops: Ops,
    input: Value,
    weight: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    **options: Any,
) -> Any:
    running = [running_mean, running_var]
    for x in running if training else ():
        # Autograd has saved them already, and aten leaves their version as it is.
        if x and isinstance(x.data, Tensor):
            x.data = x.data.data
    y, *wide = results(ops, "batch_norm", input, *running, weight, training=training, **options)
    statistics = _statistics(input, weight, [-1], *wide)
    return y, *(x if training or input.device != "cpu" else filled(x, [0]) for x in statistics)


@translates("cudnn_batch_norm")
def _cudnn_batch_norm(
    ops: Ops, exponential_average_factor: float, epsilon: float, **arguments: Any
) -> Any:
    made = _batch_norm(ops, momentum=exponential_average_factor, eps=epsilon, **arguments)
    return *made, filled(made[0], [0], 0, "uint8")


@translates("native_batch_norm_backward")
def _batch_norm_backward(
    ops: Ops,
    grad_out: Value,
    input: Value,
    weight: Any,
    train: bool,
    eps: float,
    output_mask: list[bool],
    **given: Any,
) -> Any:
    known = {"mean": given["save_mean"], "rstd": given["save_invstd"]} if train else {}
    names = "running_mean", "running_var"
    running: dict[str, Any] = {name: None if train else given[name] for name in names}
    arguments = grad_out, output_mask, known, input, weight
    return _channel_gradients("batch_norm", *arguments, **running, training=train, eps=eps)


@translates("cudnn_batch_norm_backward")
def _cudnn_batch_norm_backward(
    ops: Ops, grad_output: Value, save_var: Value, epsilon: float, **given: Any
) -> Any:
    """Autograd calls it only in training. `save_var` holds the reciprocal of the deviation."""
    options = {"train": True, "eps": epsilon, "output_mask": [True] * 3, "save_invstd": save_var}
    return _batch_norm_backward(ops, grad_output, **given, **options)
