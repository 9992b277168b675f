"""The several tensors of an AWQ, GPTQ or NF4 layer, gathered into one QuantTensor."""

from pathlib import Path
from typing import Any

import numpy as np

from baracuda_core import dtypes
from baracuda_core.errors import require
from baracuda_core.families.quant.nf4 import LEVELS
from baracuda_core.formats.mapping import bytes_of, json_object, read_json, reading
from baracuda_core.quant_tensor import QuantTensor
from baracuda_core.tensor import Tensor
from baracuda_core.transfer import asarray

_STATE = ".quant_state.bitsandbytes__"
_RAW = "raw=True gives the stored tensors"
_GPTQ_VERSIONS = {"gptq": 1, "gptq_v2": 2}
_LONGEST_STATE = 1 << 16
# Parts of layers whose codes would pass for plain weights.
_UNREAD = {".SCB": "bitsandbytes' int8", ".weight_packed": "compressed-tensors"}


def settings_in(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """What the quantiser recorded: in config.json, or in a file of its own."""
    own = read_json(folder / "quant_config.json") | read_json(folder / "quantize_config.json")
    listed = config.get("quantization_config") or {}
    with reading(folder / "config.json"):
        require(isinstance(listed, dict), "its 'quantization_config' is not a JSON object")
    return {key: value for key, value in [*own.items(), *listed.items()] if value is not None}


def gathered(
    stored: dict[str, Tensor], places: dict[str, Path], settings: dict[str, Any]
) -> dict[str, Tensor | QuantTensor]:
    rest, weights = dict(stored), {}
    for name in stored:
        if name.rpartition(".")[2] == "qweight":
            layer = name.removesuffix("qweight")
            with reading(places[name], name):
                require(f"{layer}weight" not in stored, f"the model has {layer}weight too")
                weights[f"{layer}weight"] = _int4(rest, layer, settings)
        elif _STATE in name:
            weight = name.partition(_STATE)[0]
            with reading(places[name], weight):
                weights[weight] = _nf4(rest, weight, name)
    for name in rest:
        with reading(places[name], name):
            for suffix, format in _UNREAD.items():
                require(not name.endswith(suffix), f"its format, {format}, is unknown; {_RAW}")
            require(
                not name.endswith((".qzeros", ".quant_map")),
                f"the rest of its quantised layer is missing; open all the shards, or {_RAW}",
            )
    return {**rest, **weights}


def _take(rest: dict[str, Tensor], name: str) -> Tensor:
    require(name in rest, f"its layer lacks {name!r}; {_RAW}")
    return rest.pop(name)


def _int4(rest: dict[str, Tensor], layer: str, settings: dict[str, Any]) -> QuantTensor:
    def setting(*keys: str) -> str:
        return next((str(settings[key]).lower() for key in keys if key in settings), "")

    method, bits = setting("quant_method"), setting("bits", "w_bit")
    require(bits in ("", "4"), f"it has {bits} bits a weight, and only 4 are known; {_RAW}")
    require(method in ("", "awq", "gptq"), f"its format, {method}, is unknown; {_RAW}")
    qweight, qzeros, scales = (_take(rest, layer + n) for n in ("qweight", "qzeros", "scales"))
    require(
        qweight.ndim == scales.ndim == 2 and scales.size,
        f"it has shape {qweight.shape} and its scales {scales.shape}; both must be matrices",
    )
    # GPTQ packs along the inputs, and so keeps a column for each output.
    method = method or ("gptq" if qweight.shape[1] == scales.shape[1] else "awq")
    if method == "awq":
        layout = setting("version", "format")
        require(layout in ("", "gemm"), f"its format, AWQ {layout}, is unknown; {_RAW}")
        weight = QuantTensor(qweight, "AWQ", qzeros=qzeros, scales=scales)
    else:
        layout = setting("checkpoint_format", "format") or "gptq"
        require(layout in _GPTQ_VERSIONS, f"its format, GPTQ {layout}, is unknown; {_RAW}")
        g_idx = rest.pop(f"{layer}g_idx", None)
        require(g_idx is not None or setting("desc_act") != "true", "its layer lacks g_idx")
        parts: dict[str, Any] = {"qzeros": qzeros, "scales": scales}
        parts["version"] = _GPTQ_VERSIONS[layout]
        weight = QuantTensor(qweight, "GPTQ", g_idx=g_idx, **parts)
        if g_idx is not None and _in_order(g_idx, scales.shape[0]):
            weight = QuantTensor(qweight, "GPTQ", g_idx=None, **parts)
    group, groups = settings.get("group_size", settings.get("q_group_size")), scales.shape[0]
    # `dynamic` gives single layers settings of their own.
    if type(group) is int and group > 0 and not settings.get("dynamic"):
        require(
            groups == -(-weight.shape[1] // group),
            f"it has {groups} groups for {weight.shape[1]} inputs, but group_size is {group}",
        )
    return weight


def _in_order(g_idx: Tensor, groups: int) -> bool:
    """Files hold g_idx even with no activation order, and the product is faster without it."""
    group_of = g_idx.numpy()
    require(
        ((group_of >= 0) & (group_of < groups)).all(), f"its g_idx is outside 0 to {groups - 1}"
    )
    return np.array_equal(group_of, np.arange(groups).repeat(len(group_of) // groups))


def _nf4(rest: dict[str, Tensor], weight: str, state_name: str) -> QuantTensor:
    kind, text = state_name.partition(_STATE)[2], bytes_of(rest.pop(state_name))
    require(kind == "nf4", f"its format, bitsandbytes' {kind}, is unknown; {_RAW}")
    state = json_object(text[:_LONGEST_STATE].tobytes(), "its quant_state")
    nested = "nested_offset" in state
    for key in ("shape", "blocksize", *(["nested_blocksize"] if nested else [])):
        require(key in state, f"its quant_state lacks {key!r}")
    levels = _take(rest, f"{weight}.quant_map")
    require(
        levels.dtype is dtypes.float32
        and np.array_equal(levels.numpy(), np.array(LEVELS, np.float32)),
        "its quant_map is not the NormalFloat table",
    )
    parts: dict[str, Any] = {"absmax": _take(rest, f"{weight}.absmax")}
    parts["blocksize"] = state["blocksize"]
    if nested:
        parts["nested_absmax"] = _take(rest, f"{weight}.nested_absmax")
        parts["nested_quant_map"] = _take(rest, f"{weight}.nested_quant_map")
        parts |= {key: state[key] for key in ("nested_offset", "nested_blocksize")}
    # With quant_storage=, the bytes are saved under another dtype.
    return QuantTensor(asarray(bytes_of(_take(rest, weight))), "NF4", state["shape"], **parts)
