"""Quantisation whose scales come from the data, in plain PyTorch."""

import torch
import torch.nn.functional as F

TINY = torch.finfo(torch.float32).tiny


def quantize(
    input,
    per="token",
    *,
    symmetric=True,
    axis=0,
    group_size=128,
    quant_min=None,
    quant_max=None,
    dtype=torch.int8,
):
    low = torch.iinfo(dtype).min if quant_min is None else quant_min
    high = torch.iinfo(dtype).max if quant_max is None else quant_max
    moved = input.float().movedim(axis, 0) if per == "channel" else input.float()
    rows = {
        "tensor": lambda: moved.flatten(),
        "channel": lambda: moved.flatten(1),
        "token": lambda: moved.unflatten(-1, (1, moved.size(-1))),
        "group": lambda: moved.unflatten(-1, (-1, group_size)),
    }[per]()
    least, greatest = F.pad(rows, (0, 1)).aminmax(dim=-1, keepdim=True)
    if symmetric:
        zeros = torch.full_like(least, (low + high + 1) // 2)
        scales = (torch.maximum(-least, greatest) / (high - zeros)).clamp(min=TINY)
    else:
        scales = ((greatest - least) / (high - low)).clamp(min=TINY)
        zeros = (low - (least / scales).round()).clamp(low, high)
    steps = rows * (1 / scales)
    codes = (steps + zeros).round() if per in ("token", "group") else steps.round() + zeros
    codes = codes.clamp(low, high).to(dtype).reshape(moved.shape)
    codes = codes.movedim(0, axis) if per == "channel" else codes
    return codes, scales[..., 0], zeros[..., 0].int()


def quantize_kv(input, group_size=32):
    groups = input.float().unflatten(-1, (input.size(-1) // group_size, group_size))
    least, greatest = groups.aminmax(dim=-1, keepdim=True)
    scales = ((greatest - least) / 15).clamp(min=TINY)
    codes = ((groups - least) * (1 / scales)).round().flatten(-2).to(torch.uint8)
    return codes[..., ::2] + 16 * codes[..., 1::2], scales[..., 0], least[..., 0]


def dequantize_kv(codes, scales, offsets, dtype=torch.float32):
    values = torch.stack([codes % 16, codes // 16], -1).flatten(-2).double()
    groups = values.unflatten(-1, (scales.size(-1), values.size(-1) // scales.size(-1)))
    return (groups * scales[..., None] + offsets[..., None]).flatten(-2).to(dtype)


def smoothquant_linear(
    input, weight, input_scale, weight_scales, bias=None, *, out_dtype=torch.float32
):
    result = F.linear(input.double(), weight.double()) * input_scale * weight_scales.flatten()
    return (result if bias is None else result + bias).to(out_dtype)


def quantized_linear(input, weight, weight_scales, bias=None):
    codes, scales, _ = quantize(input)
    return smoothquant_linear(codes, weight, scales, weight_scales, bias, out_dtype=input.dtype)
