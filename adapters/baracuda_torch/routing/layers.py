"""aten's layers and their backward ops, whose signatures differ from the public functions'."""

from typing import Any

import torch
from torch import Tensor

import baracuda_torch as bt
from baracuda_torch import front
from baracuda_torch.routing.calls import (
    REDUCTIONS,
    converted,
    decline_if,
    filled,
    gradients,
    results,
    translates,
)
from baracuda_torch.tensors import OUR_DTYPES

_AFFINE = ("input", "weight", "bias")
_INPUT = {"input": True}


def _unread(like: Tensor, *shape: int) -> Tensor:
    """In the place of an argument of which a gradient needs only the shape."""
    return like.new_empty(()).expand(shape)


@translates("threshold_backward")
def _threshold_backward(grad_output: Tensor, self: Tensor, threshold: float) -> Any:
    return gradients("threshold", grad_output, _INPUT, {}, self, threshold, 0.0)[0]


@translates("leaky_relu_backward")
def _leaky_relu_backward(
    grad_output: Tensor, self: Tensor, negative_slope: float, self_is_result: bool
) -> Any:
    decline_if(self_is_result and negative_slope < 0)
    return gradients("leaky_relu", grad_output, _INPUT, {}, self, negative_slope)[0]


def _from_output(aten_name: str, formula: str) -> None:
    @translates(aten_name)
    def backward(grad_output: Tensor, output: Tensor) -> Any:
        decline_if(not output.is_floating_point() or output.dtype != grad_output.dtype)
        ops = front.TORCH.namespace(None)
        g, y = ops.wrap(grad_output), ops.wrap(output)
        return ops.map(formula, y.dtype, g=g, y=y).data


_from_output("sigmoid_backward", "g * y * (1 - y)")
_from_output("tanh_backward", "g * (1 - y * y)")


def _softmax(name: str, gradient: str) -> None:
    @translates(f"_{name}")
    def forward(self: Tensor, dim: int, half_to_float: bool) -> Any:
        made = getattr(bt, name)(self, dim, dtype=torch.float32 if half_to_float else None)
        return bt.contiguous(made)

    @translates(f"_{name}_backward_data")
    def backward(grad_output: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Any:
        ops = front.TORCH.namespace(None)
        g, y = ops.wrap(grad_output), ops.wrap(output)
        return ops.along(gradient, [dim], OUR_DTYPES[input_dtype], g=g, y=y).data


_softmax("softmax", "y * (g - sum(g * y))")
_softmax("log_softmax", "g - exp_approx(y) * sum(g)")


@translates("_safe_softmax")
def _safe_softmax(self: Tensor, dim: int, dtype: torch.dtype | None) -> Any:
    hidden = bt.eq(bt.amax(self, dim, True), -torch.inf)
    return bt.masked_fill(bt.softmax(self, dim, dtype=dtype), hidden, 0)


@translates("embedding")
def _embedding(weight: Tensor, indices: Tensor, **_: Any) -> Any:
    return bt.embedding(indices, weight)


@translates("embedding_dense_backward")
def _embedding_backward(
    grad_output: Tensor, indices: Tensor, num_weights: int, padding_idx: int, **options: bool
) -> Any:
    weight = _unread(grad_output, num_weights, grad_output.shape[-1])
    arguments = indices, weight, None if padding_idx < 0 else padding_idx
    return gradients("embedding", grad_output, {"weight": True}, {}, *arguments, **options)[0]


@translates("nll_loss_forward", "nll_loss2d_forward")
def _nll_loss(self: Tensor, reduction: int, **options: Any) -> tuple[Tensor, Tensor]:
    """The second result is the weight of all targets, of which only the mean has any use."""
    loss, divisor, *_ = results("nll_loss", self, reduction=REDUCTIONS[reduction], **options)
    return loss, filled(self.new_empty(()), 0) if divisor is None else converted(
        divisor, self.dtype
    )


@translates("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    grad_output: Tensor, self: Tensor, reduction: int, total_weight: Tensor, **options: Any
) -> Any:
    known, options["reduction"] = {"divisor": total_weight}, REDUCTIONS[reduction]
    return gradients("nll_loss", grad_output, _INPUT, known, self, **options)[0]


def _convolution(
    weight: Tensor, transposed: bool, output_padding: list[int], **options: Any
) -> tuple[str, dict[str, Any]]:
    decline_if(weight.ndim not in (3, 4, 5))
    if transposed:
        return f"conv_transpose{weight.ndim - 2}d", {**options, "output_padding": output_padding}
    return f"conv{weight.ndim - 2}d", options


@translates("convolution")
def _convolve(input: Tensor, weight: Tensor, bias: Tensor | None, **options: Any) -> Any:
    name, options = _convolution(weight, **options)
    return getattr(bt, name)(input, weight, bias, **options)


@translates("convolution_backward")
def _convolve_backward(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias_sizes: list[int] | None,
    output_mask: list[bool],
    **options: Any,
) -> Any:
    name, options = _convolution(weight, **options)
    bias, wanted = _unread(weight, grad_output.shape[1]), dict(zip(_AFFINE, output_mask))
    return gradients(name, grad_output, wanted, {}, input, weight, bias, **options)


def _max_pool(rank: int) -> None:
    name = f"max_pool{rank}d"

    @translates(f"{name}_with_indices")
    def forward(self: Tensor, stride: list[int], **options: Any) -> Any:
        return tuple(getattr(bt, name)(self, stride=stride or None, return_indices=True, **options))

    @translates(f"{name}_with_indices_backward")
    def backward(grad_output: Tensor, self: Tensor, indices: Tensor, **_: Any) -> Any:
        """By the indices: a second derivative passes a `self` that they did not come from."""
        planes = filled(self.new_empty(self.shape), 0).flatten(-rank)
        flat = (bt.contiguous(x).flatten(-rank) for x in (indices, grad_output))
        return bt.scatter_add(planes, -1, *flat, out=planes).view(self.shape)


_max_pool(2)
_max_pool(3)


@translates("_adaptive_avg_pool2d_backward")
def _adaptive_pool_backward(grad_output: Tensor, self: Tensor) -> Any:
    size = tuple(grad_output.shape[-2:])
    return gradients("adaptive_avg_pool2d", grad_output, _INPUT, {}, self, size)[0]


def _statistics(x: Tensor, weight: Tensor | None, shape: Any, *wide: Tensor) -> list[Tensor]:
    """On the CPU, PyTorch keeps them in the dtype of the parameters."""
    dtype = (x if weight is None else weight).dtype if x.is_cpu else wide[0].dtype
    return [converted(each, dtype).view(shape) for each in wide]


def _row_shape(input: Tensor, normalized_shape: list[int]) -> list[int]:
    return [*input.shape[: -len(normalized_shape)], *[1] * len(normalized_shape)]


@translates("native_layer_norm")
def _layer_norm(input: Tensor, normalized_shape: list[int], weight: Any, **options: Any) -> Any:
    y, *wide = results("layer_norm", input, normalized_shape, weight, **options)
    return y, *_statistics(input, weight, _row_shape(input, normalized_shape), *wide)


@translates("native_layer_norm_backward")
def _layer_norm_backward(
    grad_out: Tensor, mean: Tensor, rstd: Tensor, output_mask: list[bool], **arguments: Any
) -> Any:
    wanted, known = dict(zip(_AFFINE, output_mask)), {"mean": mean, "rstd": rstd}
    return gradients("layer_norm", grad_out, wanted, known, **arguments)


@translates("_fused_rms_norm")
def _rms_norm(input: Tensor, normalized_shape: list[int], **options: Any) -> Any:
    y, rstd = results("rms_norm", input, normalized_shape, **options)
    return y, rstd.view(_row_shape(input, normalized_shape))


@translates("_fused_rms_norm_backward")
def _rms_norm_backward(
    grad_out: Tensor, rstd: Tensor, output_mask: list[bool], **arguments: Any
) -> Any:
    wanted = dict(zip(_AFFINE, output_mask))
    return gradients("rms_norm", grad_out, wanted, {"rstd": rstd}, **arguments)


def _channel_gradients(
    name: str,
    grad: Tensor,
    mask: list[bool],
    known: Any,
    input: Tensor,
    weight: Any,
    **options: Any,
) -> Any:
    """aten may ask for the gradient of a bias that it does not pass."""
    decline_if(weight is None and mask[1])
    bias = _unread(input if weight is None else weight, input.shape[1])
    wanted = dict(zip(_AFFINE, mask))
    return gradients(name, grad, wanted, known, input, weight=weight, bias=bias, **options)


@translates("native_group_norm")
def _group_norm(input: Tensor, weight: Any, bias: Any, group: int, eps: float, **_: Any) -> Any:
    y, *wide = results("group_norm", input, group, weight, bias, eps)
    return y, *_statistics(input, weight, wide[0].shape, *wide)


@translates("native_group_norm_backward")
def _group_norm_backward(
    grad_out: Tensor, input: Tensor, weight: Any, group: int, output_mask: list[bool], **given: Any
) -> Any:
    arguments = grad_out, output_mask, given, input, weight
    return _channel_gradients("group_norm", *arguments, num_groups=group)


@translates("native_batch_norm")
def _batch_norm(
    input: Tensor, weight: Any, running_mean: Any, running_var: Any, training: bool, **options: Any
) -> Any:
    # Autograd has saved the running statistics already, and aten leaves their version as it is.
    running = (x if x is None else x.data for x in (running_mean, running_var))
    y, *wide = results("batch_norm", input, *running, weight, training=training, **options)
    statistics = _statistics(input, weight, -1, *wide)
    return y, *(x if training or input.is_cuda else x.new_empty(0) for x in statistics)


@translates("cudnn_batch_norm")
def _cudnn_batch_norm(exponential_average_factor: float, epsilon: float, **arguments: Any) -> Any:
    made = _batch_norm(momentum=exponential_average_factor, eps=epsilon, **arguments)
    return *made, made[0].new_empty(0, dtype=torch.uint8)


@translates("native_batch_norm_backward")
def _batch_norm_backward(
    grad_out: Tensor,
    input: Tensor,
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
    grad_output: Tensor, save_var: Tensor, epsilon: float, **given: Any
) -> Any:
    """Autograd calls it only in training. `save_var` holds the reciprocal of the deviation."""
    options = {"train": True, "eps": epsilon, "output_mask": [True] * 3, "save_invstd": save_var}
    return _batch_norm_backward(grad_output, **given, **options)
