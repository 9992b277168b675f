"""The several tensors of an AWQ, GPTQ or NF4 layer, gathered into one QuantTensor."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.api.transfer import asarray
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families.quant.nf4 import LEVELS
from baracuda_core.formats.mapping import json_object, reading
from baracuda_core.formats.quantization_config import RAW, QuantizationConfig
from baracuda_core.formats.stored import Stored

_STATE = ".quant_state.bitsandbytes__"
_STATE_KEYS = {"quant_type", "shape", "dtype", "blocksize"}
_STATE_KEYS |= {"nested_blocksize", "nested_dtype", "nested_offset"}
_GPTQ_VERSIONS = {"gptq": 1, "gptq_v2": 2}
_LONGEST_STATE = 1 << 16
_ONES, _EIGHTS = np.uint32(0x11111111), np.uint32(0x88888888)  # in each nibble
# Parts of layers whose codes would pass for plain weights.
_UNREAD = {"SCB": "bitsandbytes' int8", "weight_packed": "compressed-tensors"}


def gathered(
    stored: dict[str, Stored], settings: QuantizationConfig
) -> dict[str, Stored | QuantTensor]:
    rest = dict(stored)
    weights: dict[str, QuantTensor] = {}
    for name, tensor in stored.items():
        if name.rpartition(".")[2] == "qweight":
            layer = name.removesuffix("qweight")
            with reading(tensor.file.path, name):
                require(f"{layer}weight" not in stored, f"the model has {layer}weight too")
                if not weights:
                    settings.check()
                weights[f"{layer}weight"] = _int4(rest, layer, settings)
        elif _STATE in name:
            weight = name.partition(_STATE)[0]
            with reading(tensor.file.path, weight):
                weights[weight] = _nf4(rest, weight, name)
    _check_leftovers(rest, weights, bool(settings))
    return {**rest, **weights}


def _check_leftovers(
    rest: dict[str, Stored], weights: dict[str, QuantTensor], quantised: bool
) -> None:
    places = {name: name.rpartition(".")[::2] for name in rest}
    for name, (layer, part) in places.items():
        with reading(rest[name].file.path, name):
            require(part not in _UNREAD, f"its format, {_UNREAD.get(part)}, is unknown; {RAW}")
            require(
                part not in ("qzeros", "quant_map"),
                f"the rest of its quantised layer is missing; open all the shards, or {RAW}",
            )
            require(
                part == "bias" or not (layer in weights or f"{layer}.weight" in weights),
                f"it is an unknown part of a quantised layer; {RAW}",
            )
    scaled = {layer for layer, part in places.values() if "scale" in part}
    for name, (layer, part) in places.items():
        if part == "weight" and (quantised or layer in scaled):
            with reading(rest[name].file.path, name):
                dtype = rest[name].dtype
                require(dtype.inexact, f"it holds {dtype} codes of an unknown format; {RAW}")


def _take(rest: dict[str, Stored], name: str) -> Stored:
    require(name in rest, f"its layer lacks {name!r}; {RAW}")
    return rest.pop(name)


def _values(stored: Stored) -> NDArray[Any]:
    return stored.read().view(stored.dtype.numpy).reshape(stored.shape)


def _int4(rest: dict[str, Stored], layer: str, settings: QuantizationConfig) -> QuantTensor:
    method, bits = settings.get("quant_method"), settings.get("bits", 4)
    require(method in (None, "awq", "gptq"), f"its format, {method}, is unknown; {RAW}")
    qweight, qzeros, scales = (_take(rest, layer + n) for n in ("qweight", "qzeros", "scales"))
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
    parts = QuantTensor(qweight, "GPTQ", qzeros=qzeros, scales=scales, g_idx=g_idx).parts
    if isinstance(g_idx, Stored) and _in_order(_values(g_idx), scales.shape[0]):
        del parts["g_idx"]
    if version == 1 and (settings.by_gptqmodel or not settings):
        words = _values(qzeros).view(np.uint32)
        corrected = _without_borrows(words)
        borrows = not np.array_equal(words, corrected)
        # A symmetric quantiser's zeros are all 8, which version 1 stores as 7.
        require(
            settings or not (borrows or (words == _EIGHTS).all()),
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
    return np.asarray(((zeros | _EIGHTS) - _ONES) ^ (~zeros & _EIGHTS))


def _in_order(group_of: NDArray[Any], groups: int) -> bool:
    """Files hold g_idx even with no activation order, and the product is faster without it."""
    require(
        ((group_of >= 0) & (group_of < groups)).all(), f"its g_idx is outside 0 to {groups - 1}"
    )
    return np.array_equal(group_of, np.arange(groups).repeat(len(group_of) // groups))


def _nf4(rest: dict[str, Stored], weight: str, state_name: str) -> QuantTensor:
    text = rest.pop(state_name)
    require(text.spec.nbytes <= _LONGEST_STATE, f"its quant_state has {text.spec.nbytes} bytes")
    state = json_object(text.read().tobytes(), "its quant_state")
    for kind in (state_name.partition(_STATE)[2], state.get("quant_type", "nf4")):
        require(kind == "nf4", f"its format, bitsandbytes' {kind}, is unknown; {RAW}")
    for key, value in state.items():
        require(key in _STATE_KEYS or not value, f"its quant_state's {key!r} is unknown; {RAW}")
    nested = "nested_offset" in state
    for key in ("shape", "blocksize", *(["nested_blocksize"] if nested else [])):
        require(key in state, f"its quant_state lacks {key!r}")
    levels = _take(rest, f"{weight}.quant_map")
    require(
        levels.dtype is dtypes.float32
        and np.array_equal(_values(levels), np.array(LEVELS, np.float32)),
        "its quant_map is not the NormalFloat table",
    )
    parts: dict[str, Any] = {"absmax": _take(rest, f"{weight}.absmax")}
    parts["blocksize"] = state["blocksize"]
    if nested:
        parts["nested_absmax"] = _take(rest, f"{weight}.nested_absmax")
        parts["nested_quant_map"] = _take(rest, f"{weight}.nested_quant_map")
        parts |= {key: state[key] for key in ("nested_offset", "nested_blocksize")}
    # With quant_storage=, the bytes are saved under another dtype.
    codes = _take(rest, weight)
    codes = Stored(codes.file, weight, codes.start, Spec((codes.spec.nbytes,), dtypes.uint8))
    return QuantTensor(codes, "NF4", state["shape"], **parts)
