"""compressed-tensors' 4-bit layers, whose codes are a `weight_packed`."""

from typing import Any

import numpy as np

from baracuda_core.api.quant_tensor import QuantTensor
from baracuda_core.base.dtypes import e4m3, int32, uint8
from baracuda_core.base.errors import require
from baracuda_core.base.spec import Spec
from baracuda_core.families import checks
from baracuda_core.formats.quantization_config import RAW, QuantizationConfig
from baracuda_core.formats.readers import gptq
from baracuda_core.formats.readers.untaken import Untaken
from baracuda_core.formats.stored import Converted, Stored

_PACKED = "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized"
_FORMATS = None, *_PACKED, "mixed-precision"
_ORDERS_BY_GROUP = True, "group", "dynamic"  # the others leave the groups in order


def read(rest: Untaken, layer: str, settings: QuantizationConfig) -> QuantTensor:
    format = settings.get("format")
    require(format in _FORMATS, f"its format, compressed-tensors' {format}, is unknown; {RAW}")
    codes, scales = (rest.take(f"{layer}weight_{part}") for part in ("packed", "scale"))
    if codes.dtype is not uint8:
        return _int4(rest, layer, codes, scales, settings)
    if scales.dtype is not e4m3:
        return QuantTensor(codes, "MXFP4", scales=scales)
    divisor = rest.take(f"{layer}weight_global_scale")
    factor = Converted(divisor, divisor.spec, lambda: 1 / divisor.values())
    return QuantTensor(codes, "NVFP4", scales=scales, global_scale=factor)


def _transposed(stored: Stored) -> Stored:
    return Converted(stored, Spec(stored.shape[::-1], stored.dtype), lambda: stored.values().T)


def _int4(
    rest: Untaken, layer: str, codes: Stored, scales: Stored, settings: QuantizationConfig
) -> QuantTensor:
    """Transposed, its tensors are those of GPTQ's version 2. A symmetric layer's zeros are 8."""
    sizes = rest.take(f"{layer}weight_shape")
    zeros, g_idx = (rest.pop(f"{layer}weight_{part}", None) for part in ("zero_point", "g_idx"))
    checks.dtype(int32, weight_packed=codes.spec, weight_zero_point=zeros.spec if zeros else None)
    checks.indices(weight_shape=sizes.spec)
    checks.shape((2,), weight_shape=sizes.spec)
    n, k = sizes.values().tolist()
    require(
        n % 8 == k % 8 == 0 and codes.shape == (n, k // 8),
        f"it has shape {codes.shape} for a weight of {(n, k)}; only 4 bits a weight, and sizes "
        f"that are multiples of 8, are known; {RAW}",
    )
    checks.shape((n, "groups"), weight_scale=scales.spec)
    groups = scales.shape[1]
    if g_idx and (g_idx.values() == -1).all():  # its value until an order is found
        g_idx = None
    _check_schemes(settings.schemes, k, groups, zeros is not None, g_idx is not None)
    if zeros:
        checks.shape((n // 8, groups), weight_zero_point=zeros.spec)
        qzeros = _transposed(zeros)
    else:
        eights = np.asarray(gptq.EIGHTS).view(np.int32)
        qzeros = Converted(scales, Spec((groups, n // 8), int32), lambda: eights)
    qweight = _transposed(codes)
    parts = gptq.checked_parts(qweight, qzeros, _transposed(scales), g_idx)
    return QuantTensor(qweight, "GPTQ", **parts, version=2)


def _check_schemes(
    schemes: list[dict[str, Any]], k: int, groups: int, has_zeros: bool, has_g_idx: bool
) -> None:
    """Schemes name their layers by class, which a file does not tell. So any one may fit."""
    if not schemes:
        return
    schemes = [s for s in schemes if (s.get("num_bits"), s.get("type", "int")) == (4, "int")]
    require(schemes, f"its config_groups have no 4-bit integer weights; {RAW}")
    sizes = [s.get("group_size") for s in schemes]
    schemes = [s for s, size in zip(schemes, sizes) if _fits(size, k, groups)]
    require(schemes, f"it has {groups} groups for {k} inputs, but group_size is {sizes[0]!r:.80}")
    schemes = [s for s in schemes if has_zeros or s.get("symmetric", True) is True]
    require(schemes, "its layer is not symmetric, and lacks weight_zero_point")
    schemes = [s for s in schemes if has_g_idx or s.get("actorder") not in _ORDERS_BY_GROUP]
    require(schemes, "its layer has an actorder, and lacks weight_g_idx")


def _fits(group_size: Any, k: int, groups: int) -> bool:
    if group_size in (None, -1):
        return groups == 1
    return type(group_size) is int and min(group_size, k) * groups == k
