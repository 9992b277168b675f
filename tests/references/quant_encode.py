import numpy as np
import torch
from gguf import GGMLQuantizationType, quants


def gguf_quantize(x, format):
    kind = GGMLQuantizationType[format]
    if not x.numel():
        return torch.empty(quants.quant_shape_to_byte_shape(x.shape, kind), dtype=torch.uint8)
    return torch.from_numpy(quants.quantize(np.ascontiguousarray(x.detach().float().numpy()), kind))
