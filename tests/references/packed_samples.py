"""Random packed weights, of a size that keeps products near 1, and calls on them."""

import torch

from conformance.samples import call
from references import packed


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def gguf_blocks(format, n, k):
    """Random bytes, kept where a block's largest weight is of a usual size."""
    weights, size = packed.gguf_sizes(format)
    wanted, found = n * k // weights, torch.zeros(0, size, dtype=torch.uint8)
    while len(found) < min(wanted, 64):
        drawn = random_bytes(2048, size)
        largest = packed.gguf_dequantize(drawn, format).abs().amax(1)
        found = torch.cat([found, drawn[(largest > 0.02) & (largest < 0.3)]])
    return found[torch.randint(len(found) or 1, (wanted,))].reshape(n, k // weights * size)


def nf4(n, k, blocksize=64, nested=False):
    codes, blocks = random_bytes((n * k + 1) // 2, 1), -(-n * k // blocksize)
    if not nested:
        return codes, torch.rand(blocks) / 8, (n, k), blocksize
    outer, levels = torch.rand(-(-blocks // 32)) / 16, torch.rand(256) * 2 - 1
    return codes, random_bytes(blocks), (n, k), blocksize, outer, levels, 0.07, 32


def _words(*shape):
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)


def _groups(n, groups, dtype):
    return _words(groups, n // 8), ((torch.rand(groups, n) + 0.5) / 128).to(dtype)


def awq(n, k, group, dtype=torch.float16):
    return [_words(k, n // 8), *_groups(n, k // group, dtype)]


def gptq(n, k, group, dtype=torch.float16, shuffled=False):
    parts = [_words(k // 8, n), *_groups(n, -(-k // group), dtype)]
    return [*parts, (torch.randperm(k) // group).int()] if shuffled else parts


def marlin(*args, **kwargs):
    repacked = packed.gptq_to_marlin_repack(*gptq(*args, **kwargs))
    return [part for part in repacked if part is not None]


def gguf_dequantize(t, dtype):
    yield call(gguf_blocks("Q4_K", 6, 512).reshape(2, 3, -1), "Q4_K", dtype)
    yield call(gguf_blocks("Q4_0", 1, 96)[0], "Q4_0", dtype)
    yield call(torch.randn(3, 5).half().view(torch.uint8), "F16", dtype)


def gguf_matmul(t, dtype):
    yield call(t(3, 512), gguf_blocks("Q4_K", 21, 512), "Q4_K")
    yield call(t(96), gguf_blocks("Q4_0", 5, 96), "Q4_0")
    yield call(t(2, 70, 256), gguf_blocks("Q4_K", 9, 256), "Q4_K")
    yield call(t(2, 5), torch.randn(3, 5).bfloat16().view(torch.uint8), "BF16")
    yield call(t(2, 0), gguf_blocks("Q8_0", 3, 0), "Q8_0")


def gguf_swiglu(t, dtype):
    for rows, k in (2, 768), (130, 256):
        yield call(t(rows, k) / 2, *(gguf_blocks("Q4_K", 20, k) for _ in range(2)), "Q4_K")


def nf4_dequantize(t, dtype):
    yield call(*nf4(7, 192), dtype=dtype)
    yield call(*nf4(35, 64, nested=True), dtype=dtype)
    yield call(*nf4(37, 31, 32, nested=True), dtype=dtype)
    yield call(*nf4(35, 64, nested=True)[:6], torch.tensor(0.07), 32, dtype=dtype)


def nf4_matmul(t, dtype):
    yield call(t(3, 384), *nf4(21, 384, 128, nested=True))  # rows of whole blocks, for the tiles
    yield call(t(3, 320), *nf4(21, 320, 128, nested=True))
    yield call(t(2, 2, 33), *nf4(5, 33))
    yield call(t(3, 384), *nf4(21, 384, 128, nested=True)[:6], torch.tensor(0.07), 32)


def awq_dequantize(t, dtype):
    yield call(*awq(96, 384, 128, dtype))
    yield call(*awq(24, 15, 5), dtype)


def awq_matmul(t, dtype):
    yield call(t(3, 384), *awq(64, 384, 128))
    yield call(t(2, 1, 15), *awq(24, 15, 5, dtype))


def awq_swiglu(t, dtype):
    yield call(t(2, 384) / 2, awq(64, 384, 128), awq(64, 384, 128))
    yield call(t(2, 128), awq(32, 128, 32), awq(32, 128, 64))


def awq_qkv(t, dtype):
    yield call(t(2, 128), awq(160, 128, 64), awq(32, 128, 64), awq(64, 128, 64))
    yield call(t(2, 16), awq(8, 16, 16), awq(0, 16, 16), awq(16, 16, 8))


def gptq_dequantize(t, dtype):
    yield call(*gptq(72, 384, 128, dtype))
    yield call(*gptq(24, 40, 16, shuffled=True), 2, dtype)
    yield call(*gptq(8, 24, 8), dtype=dtype)


def gptq_matmul(t, dtype):
    yield call(t(3, 384), *gptq(40, 384, 128))
    yield call(t(2, 2, 264), *gptq(24, 264, 32, dtype, shuffled=True), version=2)


def gptq_to_marlin_repack(t, dtype):
    yield call(*gptq(24, 128, 32, dtype))
    yield call(*gptq(32, 64, 16, dtype, shuffled=True), version=2)


def marlin_matmul(t, dtype):
    yield call(t(3, 384), *marlin(40, 384, 128))
    yield call(t(130, 128), *marlin(16, 128, 32, dtype, shuffled=True))
