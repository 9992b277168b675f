"""bitsandbytes' NF4 layers."""

from typing import Any

import numpy as np

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.base import dtypes
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families.quant.nf4 import LEVELS
from baracuda_core.formats.mapping import json_object
from baracuda_core.formats.quantization_config import RAW
from baracuda_core.formats.readers.untaken import Untaken

STATE = ".quant_state.bitsandbytes__"
_STATE_KEYS = {"quant_type", "shape", "dtype", "blocksize"}
_STATE_KEYS |= {"nested_blocksize", "nested_dtype", "nested_offset"}
_LONGEST_STATE = 1 << 16


def read(rest: Untaken, weight: str, state_name: str) -> QuantTensor:
    text = rest.pop(state_name)
    require(text.spec.nbytes <= _LONGEST_STATE, f"its quant_state has {text.spec.nbytes} bytes")
    state = json_object(text.read().tobytes(), "its quant_state")
    for kind in (state_name.partition(STATE)[2], state.get("quant_type", "nf4")):
        require(kind == "nf4", f"its format, bitsandbytes' {kind}, is unknown; {RAW}")
    for key, value in state.items():
        require(key in _STATE_KEYS or not value, f"its quant_state's {key!r} is unknown; {RAW}")
    nested = "nested_offset" in state
    for key in ("shape", "blocksize", *(["nested_blocksize"] if nested else [])):
        require(key in state, f"its quant_state lacks {key!r}")
    levels = rest.take(f"{weight}.quant_map")
    require(
        levels.dtype is dtypes.float32
        and np.array_equal(levels.values(), np.array(LEVELS, np.float32)),
        "its quant_map is not the NormalFloat table",
    )
    parts: dict[str, Any] = {"absmax": rest.take(f"{weight}.absmax")}
    parts["blocksize"] = state["blocksize"]
    if nested:
        parts["nested_absmax"] = rest.take(f"{weight}.nested_absmax")
        parts["nested_quant_map"] = rest.take(f"{weight}.nested_quant_map")
        parts |= {key: state[key] for key in ("nested_offset", "nested_blocksize")}
    # With quant_storage=, the bytes are saved under another dtype.
    codes = rest.take(weight)
    codes = codes.seen_as(Spec((codes.spec.nbytes,), dtypes.uint8))
    return QuantTensor(codes, "NF4", state["shape"], **parts)
