"""aten's softmax and norms, whose backward ops take what the forward ones saved."""

from math import inf
from typing import Any

from torch import Tensor

from baracuda_core.base import geometry
from baracuda_core.base.dtypes import DType, float32
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    AFFINE,
    decline_if,
    dense,
    filled,
    gradients,
    results,
    translates,
    unread,
)


def _softmax(name: str, gradient: str) -> None:
    @translates(f"_{name}")
    def forward(ops: Ops, self: Value, dim: int, half_to_float: bool) -> Any:
        made = getattr(ops, name)(self, dim, dtype=float32 if half_to_float else None)
        return dense(made)

    @translates(f"_{name}_backward_data")
    def backward(ops: Ops, grad_output: Value, output: Value, dim: int, input_dtype: DType) -> Any:
        return ops.along(gradient, [dim], input_dtype, g=grad_output, y=output)


_softmax("softmax", "y * (g - sum(g * y))")
_softmax("log_softmax", "g - exp_approx(y) * sum(g)")


@translates("_safe_softmax")
def _safe_softmax(ops: Ops, self: Value, dim: int, dtype: DType | None) -> Any:
    hidden = ops.eq(ops.amax(self, dim, True), -inf)
    return ops.masked_fill(ops.softmax(self, dim, dtype=dtype), hidden, 0)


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
    wanted, known = dict(zip(AFFINE, output_mask)), {"mean": mean, "rstd": rstd}
    return gradients("layer_norm", grad_out, wanted, known, **arguments)


@translates("_fused_rms_norm")
def _rms_norm(ops: Ops, input: Value, normalized_shape: list[int], **options: Any) -> Any:
    y, rstd = results(ops, "rms_norm", input, normalized_shape, **options)
    return y, rstd.reshape(*_row_shape(input, normalized_shape))


@translates("_fused_rms_norm_backward")
def _rms_norm_backward(
    ops: Ops, grad_out: Value, rstd: Value, output_mask: list[bool], **arguments: Any
) -> Any:
    wanted = dict(zip(AFFINE, output_mask))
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
    wanted = dict(zip(AFFINE, mask))
    return gradients(name, grad, wanted, known, input, weight=weight, bias=bias, **options)


def _across(v: Value, dim: int) -> list[int]:
    decline_if(v.ndim < 2 or dim not in (0, v.ndim - 1))
    return [d for d in range(v.ndim) if d != dim]


@translates("_weight_norm_interface")
def _weight_norm(ops: Ops, v: Value, g: Value, dim: int) -> Any:
    formula, dtypes = "n = sqrt(sum(v * v)); v * (g / n), n", [v.dtype, g.dtype.wide]
    decline_if(g.shape != geometry.replaced((1,) * v.ndim, dim, *v.shape[dim : dim + 1]))
    return (*map(dense, ops.along(formula, _across(v, dim), dtypes, v=v, g=g)),)


@translates("_weight_norm_interface_backward")
def _weight_norm_backward(
    ops: Ops, grad_w: Value, saved_v: Value, saved_g: Value, saved_norms: Value, dim: int
) -> Any:
    formula = "dg = sum(dw * v) / n; g / n * (dw - v * dg / n), dg"
    values = {"dw": grad_w, "v": saved_v, "g": saved_g, "n": saved_norms}
    return ops.along(formula, _across(saved_v, dim), [saved_v.dtype, saved_g.dtype], **values)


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
    statistics = _statistics(input, weight, input.shape[1:2], *wide)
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


@translates("_batch_norm_with_update")
def _batch_norm_with_update(ops: Ops, momentum: float, eps: float, **arguments: Any) -> Any:
    return _cudnn_batch_norm(ops, momentum, eps, training=True, **arguments)


@translates("batch_norm_backward")
def _batch_norm_update_backward(ops: Ops, save_var: Value, update: bool, **given: Any) -> Any:
    return _batch_norm_backward(ops, train=update, save_invstd=save_var, **given)


@translates(
    "_native_batch_norm_legit",
    "_native_batch_norm_legit.no_stats",
    "_native_batch_norm_legit_no_training",
)
def _batch_norm_legit(ops: Ops, **given: Any) -> Any:
    return _batch_norm(
        ops, **{"running_mean": None, "running_var": None, "training": False, **given}
    )
