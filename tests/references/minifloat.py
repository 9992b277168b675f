"""FP4 and FP8 weights by ml_dtypes' number formats, GPTQ's inputs by unpacking, and samples."""

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

from conformance.samples import call
from references.packed_samples import gptq, random_bytes

E4M3 = torch.float8_e4m3fn


def _read(codes, kind):
    return torch.from_numpy(codes.contiguous().numpy().view(kind).astype(np.float32))


def fp4_dequantize(codes, scales, global_scale=None, dtype=torch.float32):
    nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    if scales.dtype == torch.uint8:
        scales = _read(scales, ml_dtypes.float8_e8m0fnu).repeat_interleave(32, -1)
    else:
        scales = scales.float().repeat_interleave(16, -1)
    scales = scales if global_scale is None else scales * global_scale
    return (_read(nibbles, ml_dtypes.float4_e2m1fn) * scales).to(dtype)


def fp4_matmul(x, codes, scales, global_scale=None):
    return F.linear(x, fp4_dequantize(codes, scales, global_scale, x.dtype))


def fp8_matmul(x, codes, scales, block=(128, 128)):
    rows, columns = (torch.arange(length) // size for length, size in zip(codes.shape, block))
    return F.linear(x, codes.to(x.dtype) * scales.to(x.dtype)[rows][:, columns])


def gptq_permute(qweight, order):
    shifts = torch.arange(0, 32, 4)[:, None]
    codes = (qweight[:, None] >> shifts & 15).flatten(0, 1)[order]
    return (codes.unflatten(0, (-1, 8)) << shifts).sum(1).int()


def mxfp4(*shape):
    *rows, k = shape
    return random_bytes(*rows, k // 2), torch.randint(119, 123, (*rows, k // 32)).byte()


def nvfp4(*shape):
    *rows, k = shape
    scales = (torch.rand(*rows, k // 16) * 448).to(E4M3)
    return random_bytes(*rows, k // 2), scales, (torch.rand(()) + 1) / 2**15


def fp8(n, k, block=(128, 128), dtype=torch.float32):
    scales = (torch.rand(-(-n // block[0]), -(-k // block[1])) + 0.25) / 2**11
    return (torch.randn(n, k) * 100).clamp(-448, 448).to(E4M3), scales.to(dtype), block


def fp4_dequantize_samples(t, dtype):
    yield call(*nvfp4(2, 3, 96), dtype)
    yield call(*mxfp4(9, 512), dtype=dtype)
    yield call(*nvfp4(48)[:2], torch.rand(1) / 2**10, dtype)


def fp4_matmul_samples(t, dtype):
    yield call(t(3, 352), *nvfp4(21, 352))
    yield call(t(96), *mxfp4(5, 96))
    yield call(t(2, 2, 48), *nvfp4(5, 48))
    yield call(t(2, 0), *mxfp4(3, 0))


def fp8_matmul_samples(t, dtype):
    yield call(t(3, 272), *fp8(21, 272, (8, 128)))
    yield call(t(2, 2, 20), *fp8(7, 20, (3, 8), dtype))
    yield call(t(2, 0), *fp8(3, 0))


def gptq_permute_samples(t, dtype):
    yield call(gptq(24, 40, 8)[0], torch.randperm(40))
    yield call(gptq(8, 16, 8)[0], torch.randint(16, (16,)).int())
