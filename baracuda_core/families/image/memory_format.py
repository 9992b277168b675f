"""Image ops give channels-last results for channels-last inputs."""

from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import Spec


def is_channels_last(input: Spec) -> bool:
    return input.ndim > 2 and not input.is_contiguous and input.strides[1] == 1


def in_format_of(input: Spec, shape: Shape) -> Spec:
    if not is_channels_last(input):
        return Spec(shape, input.dtype)
    order = [0, *range(2, input.ndim), 1]
    return Spec(shape, input.dtype, geometry.strides_in_order(shape, order))
