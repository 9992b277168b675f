import sys

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType, quants


def gguf_quantize(x, format):
    kind = GGMLQuantizationType[format]
    if not x.numel():
        return torch.empty(quants.quant_shape_to_byte_shape(x.shape, kind), dtype=torch.uint8)
    return torch.from_numpy(quants.quantize(np.ascontiguousarray(x.detach().float().numpy()), kind))


def nf4_quantize(x, blocksize=64, compress_statistics=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)  # or its import asks the Hub for a kernel
        from bitsandbytes.functional import quantize_4bit

    given = {"blocksize": blocksize, "compress_statistics": compress_statistics}
    packed, state = quantize_4bit(x.float(), quant_type="nf4", **given)
    nested = (state.state2.absmax, state.state2.code, state.offset) if state.nested else ()
    return packed, state.absmax, *nested
