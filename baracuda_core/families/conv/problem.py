"""A convolution as a relation between three tensors, any one of which follows from the others."""

from typing import Literal, NamedTuple

from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.base import geometry
from baracuda_core.base.geometry import Shape
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.families.conv.windows import Windows

Role = Literal["image", "weight", "features"]
ROLES: tuple[Role, ...] = ("image", "weight", "features")


class Problem(NamedTuple):
    """The sum of features[n, o, w] * weight[o, c, t] * image[n, c, w * stride + ...], within each
    group, is linear in all three. The `result` is its derivative by that one: a convolution gives
    features, a transposed convolution an image, and a filter gradient a weight.

    None is empty, and each has 2 or 3 spatial axes.
    """

    image: Ref
    weight: Ref
    features: Ref
    windows: Windows
    result: Role

    @property
    def groups(self) -> int:
        return self.image.shape[1] // self.weight.shape[1]

    @property
    def output(self) -> Ref:
        ref: Ref = getattr(self, self.result)
        return ref

    @property
    def channels_last(self) -> bool:
        """The order to work in. A depthwise or 1 x 1 weight is in both, and follows the images."""
        fits = self.output.has_strides(dense_strides(self.output.shape, True))
        return fits and any(map(is_channels_last, (self.image, self.weight, self.features)))


def is_channels_last(spec: Spec) -> bool:
    """As in PyTorch, a line never is."""
    return spec.ndim > 3 and spec.strides[1] == 1 and spec.shape[1] != 1 and not spec.is_contiguous


def dense_strides(shape: Shape, channels_last: bool) -> Shape:
    order = (0, *range(2, len(shape)), 1) if channels_last else range(len(shape))
    return geometry.strides_in_order(shape, order)


def laid_out(p: Builder, ref: Ref, channels_last: bool) -> Ref:
    """Dense, aligned and in one order, which cuDNN reads from axes of length 1 too."""
    strides = dense_strides(ref.shape, channels_last)
    if ref.has_strides(strides) and ref.align == VECTOR_BYTES:
        return ref.view(ref.shape, strides)
    return p.copy(p.empty(ref.shape, ref.dtype, strides), ref)
