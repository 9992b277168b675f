"""FP8 weights with a scale for each block. One scale for a tensor or for each output is what
`scaled_mm` takes, so such weights stay plain tensors."""

from typing import Any

import numpy as np

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.base.dtypes import e4m3, float32, uint8
from baracuda_core.base.errors import require
from baracuda_core.base.geometry import Shape, ceil_div
from baracuda_core.base.spec import Spec
from baracuda_core.formats.quantization_config import RAW, QuantizationConfig, integral
from baracuda_core.formats.readers.untaken import Untaken
from baracuda_core.formats.stored import Converted

_USUAL_BLOCK = 128, 128


def _scales_of(rest: Untaken, name: str) -> str | None:
    """Despite its name, `weight_scale_inv` multiplies the codes, as `weight_scale` does."""
    for scales in f"{name}_scale_inv", f"{name}_scale":
        if rest[name].dtype is e4m3 and scales in rest:
            return scales if len(rest[scales].shape) == len(rest[name].shape) >= 2 else None
    return None


def may_be_blocked(rest: Untaken, name: str) -> bool:
    scales = _scales_of(rest, name)
    return scales is not None and rest[scales].shape[-2:] not in ((1, 1), (rest[name].shape[-2], 1))


def scales_and_block(
    rest: Untaken, name: str, settings: QuantizationConfig
) -> tuple[str, Shape] | None:
    if not (scales := _scales_of(rest, name)):
        return None
    codes, shape, stated = rest[name], rest[scales].shape, _stated_blocks(settings)
    *stack, n, k = codes.shape
    blocks = stated or [_USUAL_BLOCK] * scales.endswith("_inv")
    fitting = {
        (min(height, n), min(width, k)): (height, width)
        for height, width in blocks
        if shape == (*stack, ceil_div(n, height), ceil_div(k, width))
    }
    if not fitting and not (stated and may_be_blocked(rest, name)):
        return None
    require(
        len(fitting) == 1,
        f"it has shape {codes.shape} and its scales {shape}, but its settings give blocks of "
        f"{' or '.join(map(str, stated))}; {RAW}",
    )
    return scales, fitting.popitem()[1]


def _stated_blocks(settings: QuantizationConfig) -> list[Shape]:
    blocks: list[Any] = [integral(settings.get("weight_block_size"))]
    for scheme in settings.schemes:
        if scheme.get("num_bits", 8) == 8 and (group := scheme.get("group_size") or -1) != -1:
            blocks.append([1, group])
        elif isinstance(block := scheme.get("block_structure"), str):  # as in "128x128"
            blocks.append(integral(block.split("x")))
        else:
            blocks.append(block)
    blocks = [block for block in blocks if block is not None]
    for block in blocks:
        sizes = block if isinstance(block, list) else []
        require(
            len(sizes) == 2 and all(type(size) is int and size > 0 for size in sizes),
            f"its settings give blocks of {block!r:.80}, which is not two positive integers",
        )
    return [tuple(block) for block in blocks]


def read(rest: Untaken, name: str, scales_name: str, block: Shape) -> QuantTensor:
    """The scales become float32, which `fp8_linear` takes. Bytes are MXFP8's e8m0."""
    codes, stored = rest.take(name), rest.take(scales_name)
    scales, spec = stored, Spec(stored.shape, float32)
    if stored.dtype is uint8:
        powers = np.append(np.exp2(np.arange(-127.0, 128)), np.nan)
        scales = Converted(stored, spec, lambda: powers[stored.values()])
    elif stored.dtype is not float32 and stored.dtype.kind == "float":
        scales = Converted(stored, spec, stored.values)
    return QuantTensor(codes, "FP8", scales=scales, block=block)
