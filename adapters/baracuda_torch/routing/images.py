"""aten's resampling. It has an op for each mode and rank, where we have an argument."""

from collections.abc import Sequence
from math import floor
from typing import Any

from baracuda_core.base import geometry
from baracuda_core.base.value import Ops, Value
from baracuda_torch.routing.calls import (
    INPUT,
    decline_if,
    dense,
    gradients,
    in_order,
    order_of,
    translates,
    unread,
)

_INTERPOLATIONS = ("bilinear", "nearest", "bicubic")  # by aten's number
_PADDINGS = ("zeros", "border", "reflection")


def _upsample(name: str, mode: str) -> None:
    def options(
        shape: Sequence[int],
        output_size: list[int],
        align_corners: bool | None = None,
        **scales: Any,
    ) -> dict[str, Any]:
        """aten takes the size and, for the coordinates, the factors that it came from."""
        common = {"mode": mode, "align_corners": align_corners, "antialias": name.endswith("_aa")}
        factors = [*scales.values()]
        decline_if(len(shape) != 2 + len(factors))
        if align_corners or not any(factors):
            return {"size": output_size, **common}
        decline_if([floor(n * (f or 0)) for n, f in zip(shape[2:], factors)] != output_size)
        return {"scale_factor": factors, **common}

    @translates(name)
    def forward(ops: Ops, self: Value, **given: Any) -> Any:
        return ops.interpolate(self, **options(self.shape, **given))

    @translates(f"{name}_backward")
    def backward(ops: Ops, grad_output: Value, input_size: list[int], **given: Any) -> Any:
        input = unread(grad_output, *input_size)
        return gradients(
            "interpolate", grad_output, INPUT, {}, input, **options(input_size, **given)
        )[0]


for _rank, _mode in enumerate(("linear", "bilinear", "trilinear"), 1):
    _upsample(f"upsample_{_mode}{_rank}d", _mode)
    _upsample(f"upsample_nearest{_rank}d", "nearest")
    _upsample(f"_upsample_nearest_exact{_rank}d", "nearest-exact")
for _mode in ("bilinear", "bicubic", "lanczos"):
    _upsample(f"_upsample_{_mode}2d_aa", _mode)
_upsample("upsample_bicubic2d", "bicubic")


def _sampler(interpolation_mode: int, padding_mode: int, align_corners: bool) -> Any:
    decline_if(not {interpolation_mode, padding_mode} <= {0, 1, 2})
    return _INTERPOLATIONS[interpolation_mode], _PADDINGS[padding_mode], align_corners


@translates("grid_sampler_2d", "grid_sampler_3d")
def _sample(ops: Ops, input: Value, grid: Value, **options: Any) -> Value:
    return dense(ops.grid_sample(input, grid, *_sampler(**options)))


@translates("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def _sample_backward(
    ops: Ops, grad_output: Value, input: Value, grid: Value, output_mask: list[bool], **options: Any
) -> Any:
    wanted = {"input": output_mask[0], "grid": True}
    return gradients("grid_sample", grad_output, wanted, {}, input, grid, *_sampler(**options))


_CUDNN: dict[str, Any] = {"interpolation_mode": 0, "padding_mode": 0, "align_corners": True}


@translates("cudnn_grid_sampler")
def _cudnn_sample(ops: Ops, self: Value, grid: Value) -> Any:
    return _sample(ops, self, grid, **_CUDNN)


@translates("cudnn_grid_sampler_backward")
def _cudnn_sample_backward(ops: Ops, self: Value, grid: Value, grad_output: Value) -> Any:
    return _sample_backward(ops, grad_output, self, grid, [True, True], **_CUDNN)


@translates("affine_grid_generator")
def _affine_grid(ops: Ops, theta: Value, size: list[int], align_corners: bool) -> Any:
    return ops.affine_grid(theta, size, align_corners)


@translates("channel_shuffle", "native_channel_shuffle")
def _channel_shuffle(ops: Ops, self: Value, groups: int) -> Value:
    decline_if(self.ndim < 3 or groups < 1 or not self.size)
    grouped = self.reshape(*geometry.replaced(self.shape, 1, groups, self.shape[1] // groups))
    return in_order(grouped.movedim(1, 2).reshape(*self.shape), order_of(self.like().strides))
