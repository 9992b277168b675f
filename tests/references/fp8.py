"""The fp8 family's formulas in PyTorch. They are in float32, where a cast to FP8 is decided."""

import torch


def quantize(input, scale=1.0, amax_history=None, dtype=torch.float8_e4m3fn):
    if amax_history is not None:
        latest = amax_history.view(-1)[:1]
        latest.copy_(torch.cat([latest, input.abs().flatten()]).max())
    limit = torch.finfo(dtype).max
    return (input.float() * scale).clamp(-limit, limit).to(dtype)


def cast_transpose(*args, **kwargs):
    codes = quantize(*args, **kwargs)
    return codes, codes.permute(1, 0)


def quantize_per_token(input):
    floor = torch.full((*input.shape[:-1], 1), 1e-12)
    amax = torch.cat([input.abs(), floor], -1).amax(-1, keepdim=True)
    return quantize(input, torch.tensor(448.0) / amax), amax / 448


def dequantize(input, scale_inv=1.0, dtype=torch.float32):
    if torch.is_tensor(scale_inv) and scale_inv.ndim < input.ndim:
        scale_inv = scale_inv[..., None]
    return (input.double() * scale_inv).to(dtype)


def update_scale(amax_history, scale, scale_inv, dtype=torch.float8_e4m3fn, margin=0):
    if not amax_history.ndim:
        raise ValueError("a history has steps")
    amax = amax_history.double().amax(0)
    wanted = (torch.finfo(dtype).max / amax / 2**margin).clamp(max=torch.finfo(torch.float32).max)
    scale.copy_(torch.where((amax > 0) & amax.isfinite(), wanted, scale))
    scale_inv.copy_(1 / scale)
    amax_history.copy_(amax_history.roll(1, 0))
    amax_history[0] = 0


def spread(scales, shape, block):
    """The scale of each element."""
    for d in (-1, -2)[: len(shape)]:
        scales = scales.index_select(d, torch.arange(shape[d], device=scales.device) // block[d])
    return scales


def quantize_blockwise(x, block=(1, 128)):
    if x.ndim == 1 and block[0] == 1:
        return tuple(part[0] for part in quantize_blockwise(x[None], block))
    (rows, columns), (height, width) = x.shape[-2:], block
    padded = torch.nn.functional.pad(x.float().abs(), (0, -columns % width, 0, -rows % height))
    down, across = padded.shape[-2] // height, padded.shape[-1] // width
    blocks = padded.reshape(*x.shape[:-2], down, height, across, width)
    amax = blocks.amax((-3, -1)).clamp(min=2.0**-117)
    limit = torch.full_like(amax, 448)
    return quantize(x, spread(limit / amax, x.shape, block)), amax / limit


def dequantize_blockwise(codes, scales, block=(128, 128), dtype=torch.float32):
    if codes.ndim < 1 + (block[0] > 1):
        raise ValueError("there are too few axes for such blocks")
    sizes = (*[1] * codes.ndim, *block)[-codes.ndim :]
    if scales.shape != tuple(-(-n // size) for n, size in zip(codes.shape, sizes)):
        raise ValueError("each block has one scale")
    exact = codes.double() * spread(scales.double(), codes.shape, block)
    return exact if codes.dtype == torch.float64 else exact.to(dtype)


def rounded(x, block):
    """What a block-scaled operand stands for, in float64."""
    return dequantize_blockwise(*quantize_blockwise(x, block), block, torch.float64)


class _Product(torch.autograd.Function):
    """DeepSeek-V3's recipe, for a weight that is already rounded."""

    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return rounded(x, (1, 128)) @ weight.T

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        of_weight = rounded(grad.T, (1, 128)) @ rounded(x.T, (1, 128)).T
        return rounded(grad, (1, 128)) @ weight, of_weight


def linear(x, weight, bias=None, weight_scales=None):
    if weight_scales is None:
        weight = rounded(weight.detach(), (128, 128)) + (weight - weight.detach())
    else:
        weight = dequantize_blockwise(weight, weight_scales, dtype=torch.float64)
    y = _Product.apply(x.reshape(x.shape[:-1].numel(), x.shape[-1]), weight)
    return (y if bias is None else y + bias).reshape(*x.shape[:-1], len(weight)).to(x.dtype)
