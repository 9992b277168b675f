"""AWQ and GPTQ layers, whose codes are a `qweight`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.api.act_order import in_order
from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.api.transfer import asarray
from baracuda_core.base.errors import require
from baracuda_core.formats.quantization_config import RAW, QuantizationConfig
from baracuda_core.formats.readers.untaken import Untaken
from baracuda_core.formats.stored import Stored

_GPTQ_VERSIONS = {"gptq": 1, "gptq_v2": 2}
_ONES, EIGHTS = np.uint32(0x11111111), np.uint32(0x88888888)  # in each nibble


def read(rest: Untaken, layer: str, settings: QuantizationConfig) -> QuantTensor:
    method, bits = settings.get("quant_method"), settings.get("bits", 4)
    require(method in (None, "awq", "gptq"), f"its format, {method}, is unknown; {RAW}")
    qweight, qzeros, scales = (rest.take(layer + n) for n in ("qweight", "qzeros", "scales"))
    require(
        len(qweight.shape) == len(scales.shape) == 2 and scales.spec.size,
        f"it has shape {qweight.shape} and its scales {scales.shape}; both must be matrices",
    )
    if settings.per_layer:
        bits = 8 * qzeros.spec.nbytes // scales.spec.size
    require(bits in (4, "4"), f"it has {bits} bits a weight, and only 4 are known; {RAW}")
    # GPTQ packs along the inputs, and so keeps a column for each output.
    method = method or ("gptq" if qweight.shape[1] == scales.shape[1] else "awq")
    groups, inputs = scales.shape[0], qweight.shape[0] * (8 if method == "gptq" else 1)
    group: Any = None if settings.per_layer else settings.get("group_size")
    if group is not None:
        require(type(group) is int, f"its group_size is {group!r}, which is no integer")
        require(
            groups == (-(-inputs // group) if group > 0 else 1),
            f"it has {groups} groups for {inputs} inputs, but group_size is {group}",
        )
    # The last group is short, whereas the ops divide the inputs evenly unless given g_idx.
    uneven = groups > 1 and group is not None and inputs % group != 0
    if method == "awq":
        layout = settings.get("format", "gemm")
        require(layout == "gemm", f"its format, AWQ {layout}, is unknown; {RAW}")
        require(not uneven, f"its {inputs} inputs are not whole groups of group_size {group}")
        return QuantTensor(qweight, "AWQ", qzeros=qzeros, scales=scales)
    g_idx: Any = rest.pop(f"{layer}g_idx", None)
    require(g_idx is not None or not settings.activation_order, "its layer lacks g_idx")
    if g_idx is None and uneven:
        g_idx = asarray(np.arange(inputs, dtype=np.int32) // group)
    return _gptq(qweight, qzeros, scales, g_idx, settings)


def _gptq(
    qweight: Stored, qzeros: Stored, scales: Stored, g_idx: Any, settings: QuantizationConfig
) -> QuantTensor:
    layout = str(settings.get("format", "gptq"))
    require(layout in _GPTQ_VERSIONS, f"its format, GPTQ {layout}, is unknown; {RAW}")
    version = _GPTQ_VERSIONS[layout]
    parts = checked_parts(qweight, qzeros, scales, g_idx)
    if version == 1 and (settings.by_gptqmodel or not settings):
        words = qzeros.values().view(np.uint32)
        corrected = _without_borrows(words)
        borrows = not np.array_equal(words, corrected)
        # A symmetric quantiser's zeros are all 8, which version 1 stores as 7.
        require(
            settings or not (borrows or (words == EIGHTS).all()),
            "its zero points depend on how it was saved, which config.json or "
            f"quantize_config.json would tell; put them beside it, or {RAW}",
        )
        if borrows:
            parts["qzeros"] = asarray(corrected.view(np.int32))
    return QuantTensor(qweight, "GPTQ", **parts, version=version)


def _without_borrows(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """GPTQModel subtracts 0x11111111 from the word, so a zero point of 0 borrows from the next.
    The ops, like AutoGPTQ, take each nibble to be its own zero point less 1, modulo 16."""
    zeros = words + _ONES
    return np.asarray(((zeros | EIGHTS) - _ONES) ^ (~zeros & EIGHTS))


def checked_parts(qweight: Stored, qzeros: Stored, scales: Stored, g_idx: Any) -> dict[str, Any]:
    """Files hold g_idx even with no activation order, and the product is faster without it."""
    parts = dict(QuantTensor(qweight, "GPTQ", qzeros=qzeros, scales=scales, g_idx=g_idx).parts)
    if isinstance(g_idx, Stored):
        group_of, groups = g_idx.values(), scales.shape[0]
        require(
            ((group_of >= 0) & (group_of < groups)).all(), f"its g_idx is outside 0 to {groups - 1}"
        )
        if in_order(group_of, groups):
            del parts["g_idx"]
    return parts
