"""pixel_shuffle, pixel_unshuffle and channel_shuffle. The gradient of each is its inverse."""

from math import prod
from typing import Any

from baracuda_core.backends import layout
from baracuda_core.backends.builder import Builder
from baracuda_core.backends.ref import Ref
from baracuda_core.backends.steps import Kernel
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import VECTOR_BYTES, Spec
from baracuda_core.base.value import Ops, Value
from baracuda_core.families import checks
from baracuda_core.families.image.memory_format import in_format_of

_THREADS = 256
_SHUFFLED_IN_REGISTERS = (2, 3, 4)


def _sizes(input: Spec, factor: int, name: str) -> Shape:
    checks.shape((..., "C", "H", "W"), input=input)
    checks.positive(**{name: factor})
    return input.shape[-3:]


def _result(input: Spec, *sizes: int) -> Spec:
    shape = (*input.shape[:-3], *sizes)
    return in_format_of(input, shape) if input.ndim == 4 else Spec(shape, input.dtype)


def infer_shuffle(input: Spec, upscale_factor: int) -> Spec:
    r = upscale_factor
    channels, height, width = _sizes(input, r, "upscale_factor")
    require(channels % (r * r) == 0, "the square of 'upscale_factor' must divide the channels")
    return _result(input, channels // (r * r), height * r, width * r)


def infer_unshuffle(input: Spec, downscale_factor: int) -> Spec:
    r = downscale_factor
    channels, height, width = _sizes(input, r, "downscale_factor")
    require(height % r == 0 and width % r == 0, "'downscale_factor' must divide height and width")
    return _result(input, channels * r * r, height // r, width // r)


def _move(p: Builder, planar: Ref, shuffled: Ref, r: int, shuffle: bool) -> None:
    (*batch, channels, _, _), (height, width) = shuffled.shape, planar.shape[-2:]
    word, source = dtypes.UINT_OF_SIZE.get(planar.dtype.itemsize), planar if shuffle else shuffled
    if (
        not p.on_host
        and word
        and r in _SHUFFLED_IN_REGISTERS
        and planar.is_contiguous
        and shuffled.is_contiguous
    ):
        pack = layout.aligned_width(min(VECTOR_BYTES, source.align) // word.itemsize, width)
        work = [width // pack, r, height, prod(batch) * channels]
        index = layout.index_type(work)
        name = f"pixel_shuffle<{word.ctype}, {r}, {pack}, {str(shuffle).lower()}, {index}>"
        arguments = layout.shape_argument(index, work), planar, shuffled
        p.launch(
            Kernel("image/shuffle.cu", name), ceil_div(prod(work), _THREADS), _THREADS, *arguments
        )
        return
    # Splitting axes never takes a copy, so both are views.
    planar = planar.reshape(*batch, channels, r, r, height, width).movedim(-2, -4).movedim(-1, -2)
    shuffled = shuffled.reshape(*planar.shape)
    p.copy(*((shuffled, planar) if shuffle else (planar, shuffled)))


def plan_shuffle(p: Builder, input: Ref, upscale_factor: int, output: Ref) -> None:
    _move(p, input, output, upscale_factor, shuffle=True)


def plan_unshuffle(p: Builder, input: Ref, downscale_factor: int, output: Ref) -> None:
    _move(p, output, input, downscale_factor, shuffle=False)


def shuffle_gradient(ops: Ops, grad: Value, upscale_factor: int) -> Any:
    return ops.pixel_unshuffle(grad, upscale_factor)


def unshuffle_gradient(ops: Ops, grad: Value, downscale_factor: int) -> Any:
    return ops.pixel_shuffle(grad, downscale_factor)


def infer_channels(input: Spec, groups: int) -> Spec:
    checks.min_rank(3, input=input)
    checks.divides(input.shape[1], "channels", groups=groups)
    return in_format_of(input, input.shape)


def plan_channels(p: Builder, input: Ref, groups: int, output: Ref) -> None:
    batch, channels, *rest = input.shape
    dealt = input.reshape(batch, groups, channels // groups, *rest).movedim(1, 2)
    p.copy(output.reshape(*dealt.shape), dealt)


def channels_gradient(ops: Ops, grad: Value, groups: int) -> Any:
    return ops.channel_shuffle(grad, max(grad.shape[1] // groups, 1))
