"""Random ops as functions of their key, through a Philox written apart from the product's."""

import torch


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def words(key, shape):
    k0, k1, *calls = (word % 2**32 for word in key.tolist())
    count = torch.Size(shape).numel()
    stream = [word for n in range(-(-count // 4)) for word in philox((n, 0, *calls), (k0, k1))]
    return torch.tensor(stream[:count], dtype=torch.int64).view(shape)


def unit_interval(key, shape):
    return (words(key, shape) >> 8) / 2**24


def dropout(input, p=0.5, training=True, inplace=False, *, generator):
    if not training:
        return input.clone()
    return input * (unit_interval(generator, input.shape) >= p) * (1 / (1 - p) if p < 1 else 0)
