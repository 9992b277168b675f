"""Packed weights by the gguf package, or by each format's definition in PyTorch."""

import gguf
import numpy as np
import torch
import torch.nn.functional as F

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]  # the output that each nibble holds
# llama.cpp's structs, which the gguf package does not decode.
STRUCTS = {
    "Q8_1": np.dtype([("d", "<f2"), ("sum", "<f2"), ("qs", "i1", 32)]),
    "Q8_K": np.dtype([("d", "<f4"), ("qs", "i1", 256), ("sums", "<i2", 16)]),
}


def gguf_sizes(format):
    """Weights and bytes of a block."""
    if format in STRUCTS:
        return STRUCTS[format]["qs"].shape[0], STRUCTS[format].itemsize
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[format]]


def gguf_dequantize(blocks, format, dtype=torch.float32):
    weights, size = gguf_sizes(format)
    shape = *blocks.shape[:-1], blocks.shape[-1] // size * weights
    data = blocks.contiguous().numpy().reshape(1, -1)
    if not data.size:
        return torch.zeros(shape, dtype=dtype)
    with np.errstate(all="ignore"):
        if format in STRUCTS:
            fields = data.view(STRUCTS[format])
            values = fields["d"].astype(np.float32)[..., None] * fields["qs"]
        else:
            values = gguf.quants.dequantize(data, gguf.GGMLQuantizationType[format])
    return torch.tensor(values).reshape(shape).to(dtype)


def gguf_matmul(x, blocks, format):
    return F.linear(x, gguf_dequantize(blocks, format, x.dtype))


def gguf_swiglu(x, gate, up, format):
    return F.silu(gguf_matmul(x, gate, format)) * gguf_matmul(x, up, format)


def normal_float():
    """QLoRA's construction: quantiles of a normal distribution, scaled to [-1, 1]."""
    above, below = (torch.linspace(0.9677083, 0.5, n)[:-1].double() for n in (9, 8))
    levels = torch.cat(
        [-torch.special.ndtri(below), torch.zeros(1), torch.special.ndtri(above).flip(0)]
    )
    return levels.float() / levels.float().max()


def nf4_dequantize(
    packed,
    absmax,
    shape,
    blocksize=64,
    nested_absmax=None,
    nested_quant_map=None,
    nested_offset=0.0,
    nested_blocksize=256,
    dtype=torch.float32,
):
    count = torch.Size(shape).numel()
    if nested_absmax is not None:
        outer = nested_absmax.repeat_interleave(nested_blocksize)[: len(absmax)]
        absmax = nested_quant_map[absmax.long()] * outer + nested_offset
    codes = torch.stack([packed.flatten() >> 4, packed.flatten() & 15], 1).flatten()[:count]
    weights = normal_float()[codes.long()] * absmax.repeat_interleave(blocksize)[:count]
    return weights.reshape(shape).to(dtype)


def nf4_matmul(x, *args, **kwargs):
    return F.linear(x, nf4_dequantize(*args, **kwargs, dtype=x.dtype))


def nibbles(words):
    """[..., words] to [..., words, 8]"""
    return words[..., None] >> torch.arange(0, 32, 4) & 15


def words(nibbles):
    return (nibbles.long() << torch.arange(0, 32, 4)).sum(-1).int()


def _weight(codes, zeros, scales, g_idx=None, dtype=None):
    """From codes [K, N] and zeros [groups, N]."""
    if zeros.shape != scales.shape or zeros.shape[1] != codes.shape[1]:
        raise ValueError("the shapes differ")
    if g_idx is None:
        g_idx = torch.arange(len(scales)).repeat_interleave(len(codes) // len(scales))
    return ((codes - zeros[g_idx]) * scales[g_idx].double()).T.to(dtype or scales.dtype)


def awq_dequantize(qweight, qzeros, scales, dtype=None):
    codes, zeros = (nibbles(w)[..., np.argsort(AWQ_ORDER)].flatten(1) for w in (qweight, qzeros))
    return _weight(codes, zeros, scales, None, dtype)


def awq_matmul(x, qweight, qzeros, scales):
    return F.linear(x, awq_dequantize(qweight, qzeros, scales, x.dtype))


def awq_swiglu(x, gate, up):
    return F.silu(awq_matmul(x, *gate)) * awq_matmul(x, *up)


def awq_qkv(x, q, k, v):
    return [awq_matmul(x, *parts) for parts in (q, k, v)]


def _gptq_parts(qweight, qzeros, version):
    return nibbles(qweight).mT.flatten(0, 1), (nibbles(qzeros).flatten(1) + (version == 1)) % 16


def gptq_dequantize(qweight, qzeros, scales, g_idx=None, version=1, dtype=None):
    return _weight(*_gptq_parts(qweight, qzeros, version), scales, g_idx, dtype)


def gptq_matmul(x, qweight, qzeros, scales, g_idx=None, version=1):
    return F.linear(x, gptq_dequantize(qweight, qzeros, scales, g_idx, version, x.dtype))


# The axes (b, t, w, i // 2, i % 2, a, h, g) of codes [K, N], in the order of Marlin's words.
_FRAGMENTS = 5, 0, 7, 1, 6, 2, 4, 3


def gptq_to_marlin_repack(qweight, qzeros, scales, g_idx=None, version=1):
    codes, zeros = _gptq_parts(qweight, qzeros, version)
    _weight(codes, zeros, scales, g_idx)
    order = None
    if g_idx is not None:
        order = g_idx.argsort(stable=True).int()
        if len(set(g_idx.bincount(minlength=len(scales)).tolist())) > 1:
            raise ValueError("the groups differ in size")
        codes = codes[order]
    codes = F.pad(codes, (0, -codes.shape[1] % 16))
    b, a = len(codes) // 64, codes.shape[1] // 16
    packed = codes.reshape(b, 4, 2, 4, 2, a, 2, 8).permute(_FRAGMENTS).reshape(a, b, 128, 8)
    return words(packed), words(zeros.unflatten(1, (-1, 8))), scales.clone(), order


def marlin_matmul(x, packed, zeros, scales, order=None):
    a, b, _ = packed.shape
    codes = nibbles(packed).reshape(a, b, 8, 4, 2, 2, 2, 4).permute(*np.argsort(_FRAGMENTS))
    codes = codes.reshape(64 * b, 16 * a)[:, : scales.shape[1]]
    weight = _weight(codes, nibbles(zeros).flatten(1), scales, None, x.dtype)
    return F.linear(x if order is None else x[..., order], weight)
