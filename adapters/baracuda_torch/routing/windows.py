"""aten's convolutions and pools."""

from math import prod
from typing import Any

from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    AFFINE,
    INPUT,
    decline_if,
    dense,
    gradients,
    translates,
    unread,
)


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
    bias, wanted = unread(weight, grad_output.shape[1]), dict(zip(AFFINE, output_mask))
    return gradients(name, grad_output, wanted, {}, input, weight, bias, **options)


@translates("_convolution")
def _convolve_with_flags(ops: Ops, **given: Any) -> Any:
    flags = ("benchmark", "deterministic", "cudnn_enabled", "allow_tf32")
    return _convolve(ops, **{name: x for name, x in given.items() if name not in flags})


@translates("_conv_depthwise2d", "conv_depthwise3d")
def _depthwise(ops: Ops, self: Value, kernel_size: list[int], **given: Any) -> Any:
    return getattr(ops, f"conv{len(kernel_size)}d")(self, groups=self.shape[1], **given)


@translates("im2col")
def _im2col(ops: Ops, self: Value, **options: Any) -> Any:
    return ops.unfold(self, **options)


@translates("col2im")
def _col2im(ops: Ops, self: Value, **options: Any) -> Any:
    return ops.fold(self, **options)


def _pools(rank: int) -> None:
    name = f"max_pool{rank}d"

    def flat(x: Value) -> Value:
        return x.reshape(*x.shape[:-rank], prod(x.shape[-rank:]))

    @translates(f"{name}_with_indices")
    def forward(ops: Ops, self: Value, stride: list[int], **options: Any) -> Any:
        return (*getattr(ops, name)(self, stride=stride or None, return_indices=True, **options),)

    @translates(f"{name}_with_indices_backward")
    def backward(
        ops: Ops, grad_output: Value, self: Value, indices: Value, stride: list[int], **options: Any
    ) -> Any:
        """By the indices: a second derivative passes a `self` that they did not come from."""
        return gradients(
            name, grad_output, INPUT, {"taken": indices}, self, stride=stride or None, **options
        )[0]

    @translates(f"fractional_{name}")
    def fractional(ops: Ops, self: Value, random_samples: Value, **options: Any) -> Any:
        pool = getattr(ops, f"fractional_{name}")
        return (*pool(self, return_indices=True, _random_samples=random_samples, **options),)

    @translates(f"adaptive_{name}_backward", f"fractional_{name}_backward")
    def scattered(ops: Ops, grad_output: Value, self: Value, indices: Value, **_: Any) -> Any:
        planes = flat(unread(self, *self.shape))
        summed = ops.scatter_add(planes, -1, flat(indices), flat(grad_output))
        return dense(summed).reshape(*self.shape)

    @translates(f"max_unpool{rank}d")
    def unpool(ops: Ops, self: Value, indices: Value, output_size: list[int], **_: Any) -> Any:
        decline_if(self.shape != indices.shape or len(output_size) != rank or not self.size)
        decline_if(self.ndim - rank not in (1, 2))
        zeros = unread(self, *self.shape[:-rank], *output_size)
        return dense(ops.scatter(flat(zeros), -1, flat(indices), flat(self))).reshape(*zeros.shape)

    @translates(f"_adaptive_avg_pool{rank}d_backward")
    def spread(ops: Ops, grad_output: Value, self: Value) -> Any:
        size = grad_output.shape[-rank:]
        return gradients(f"adaptive_avg_pool{rank}d", grad_output, INPUT, {}, self, size)[0]


_pools(2)
_pools(3)
