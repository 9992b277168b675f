"""gpt-oss's MXFP4 experts, and ModelOpt's NVFP4 layers."""

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.base.dtypes import uint8
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.formats.quantization_config import RAW, QuantizationConfig
from baracuda_core.formats.readers.untaken import Untaken

_BLOCK_BYTES = 16
# They differ only in how activations are rounded, or in which layers are NVFP4.
_NVFP4_ALGORITHMS = {"NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"}


def _scales_of(blocks: str) -> str:
    return blocks.removesuffix("blocks") + "scales"


def is_blocks(rest: Untaken, name: str, settings: QuantizationConfig) -> bool:
    """transformers joins the suffix with an underscore. OpenAI's own files join it with a dot, and
    have no settings, so there the tensors must speak for themselves."""
    if not name.endswith(("_blocks", ".blocks")) or rest[name].dtype is not uint8:
        return False
    scales = rest.get(_scales_of(name))
    fits = scales and scales.dtype is uint8 and rest[name].shape == (*scales.shape, _BLOCK_BYTES)
    return settings.get("quant_method") == "mxfp4" or bool(fits and scales and scales.shape)


def read_blocks(rest: Untaken, name: str) -> QuantTensor:
    blocks, scales = rest.take(name), rest.take(_scales_of(name))
    require(
        scales.shape and blocks.shape == (*scales.shape, _BLOCK_BYTES),
        f"it has shape {blocks.shape} and its scales {scales.shape}, but MXFP4 has "
        f"{_BLOCK_BYTES} bytes for each scale",
    )
    *rows, count = scales.shape
    codes = blocks.seen_as(Spec((*rows, count * _BLOCK_BYTES), uint8))
    return QuantTensor(codes, "MXFP4", scales=scales)


def read_modelopt(rest: Untaken, name: str, settings: QuantizationConfig) -> QuantTensor:
    for algorithm in sorted(settings.modelopt_algorithms):
        require(algorithm in _NVFP4_ALGORITHMS, f"its quant_algo, {algorithm}, is unknown; {RAW}")
    codes, scales, whole = (rest.take(name + part) for part in ("", "_scale", "_scale_2"))
    return QuantTensor(codes, "NVFP4", scales=scales, global_scale=whole)
