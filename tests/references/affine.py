"""PyTorch's decomposed quantisation, and samples for each way of sharing a scale."""

from functools import partial

import torch
from torch.ao.quantization.fx import _decomposed as decomposed

from conformance.samples import call


def _number(value):
    return value.item() if torch.is_tensor(value) else value


def quantize_per_tensor(input, scale, zero_point, *rest):
    return decomposed.quantize_per_tensor(input, _number(scale), _number(zero_point), *rest)


quantize_per_channel = decomposed.quantize_per_channel
quantize_per_group = decomposed.quantize_per_channel_group


def quantize_per_token(input, *rest):
    assert input.ndim
    return decomposed.quantize_per_token(input, *rest)


def _dequantize(function, input, scales, zero_points, *rest, **options):
    """The harness widens uint16, for which PyTorch has no subtraction."""
    input = input.int()
    rest = [torch.int32 if item in _RANGES else item for item in rest]
    return function(input, scales, zero_points, *rest, **options)


dequantize_per_tensor = partial(_dequantize, decomposed.dequantize_per_tensor)
dequantize_per_channel = partial(_dequantize, decomposed.dequantize_per_channel)
dequantize_per_group = partial(_dequantize, decomposed.dequantize_per_channel_group)


def dequantize_per_token(input, *rest):
    assert input.ndim
    return _dequantize(decomposed.dequantize_per_token, input, *rest)


def _straight_through(quantize, dequantize, grad, input, scales, zero_points, *rest):
    """A code was clipped if it changes when the range is made wider."""
    at = rest.index(next(item for item in rest if item in _RANGES))
    wide = (*rest[: at - 2], -(2**20), 2**20, torch.int32, *rest[at + 1 :])
    codes, unclipped = (quantize(input, scales, zero_points, *r) for r in (rest, wide))
    steps = dequantize(torch.ones_like(codes), scales, 0 * zero_points, *wide)
    return torch.where(codes.int() == unclipped, grad / steps, 0).to(input.dtype)


quantize_per_tensor_backward = partial(
    _straight_through, quantize_per_tensor, dequantize_per_tensor
)
quantize_per_channel_backward = partial(
    _straight_through, quantize_per_channel, dequantize_per_channel
)
quantize_per_token_backward = partial(_straight_through, quantize_per_token, dequantize_per_token)
quantize_per_group_backward = partial(_straight_through, quantize_per_group, dequantize_per_group)

_RANGES = {
    torch.int8: (-8, 7),
    torch.uint8: (0, 255),
    torch.int16: (-300, 300),
    torch.uint16: (0, 500),
    torch.int32: (-1000, 1000),
}
# The data's shape, the scales', and the arguments before and after the range.
_CASES = {
    "tensor": [((7, 149), (), (), ()), ((5, 3), (), (), ())],
    "channel": [((3, 5, 16), (5,), (1,), ()), ((9, 6), (6,), (1,), ())],
    "token": [((3, 5, 16), (3, 5, 1), (), ()), ((4, 7), (4, 1), (), ())],
    "group": [((3, 64), (3, 4), (), (16,)), ((4, 10), (4, 1), (), (128,))],
}


def _arguments(per, dtypes):
    for i, ((shape, stored, before, after), dtype) in enumerate(zip(_CASES[per], dtypes)):
        low, high = _RANGES[dtype]
        scales = (torch.rand(stored, dtype=[torch.float32, torch.float64][i]) + 1) / (high - low)
        zeros = torch.randint(low, high + 1, stored)
        if per == "tensor" and i == 0:
            scales, zeros = scales.item(), zeros.item()
        yield shape, (scales, zeros, *before, low, high, dtype, *after)


def _quantize_samples(per, tensors, t, dtype):
    for shape, rest in _arguments(per, [torch.int8, torch.uint8]):
        yield call(*(t(*shape) for _ in range(tensors)), *rest)


def _dequantize_samples(per, t, dtype):
    for shape, rest in _arguments(per, [dtype, dtype]):
        yield call(t(*shape, domain=_RANGES[dtype]), *rest)


for _per in _CASES:
    globals()[f"quantize_{_per}_samples"] = partial(_quantize_samples, _per, 1)
    globals()[f"quantize_{_per}_backward_samples"] = partial(_quantize_samples, _per, 2)
    globals()[f"dequantize_{_per}_samples"] = partial(_dequantize_samples, _per)
