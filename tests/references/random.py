"""Random ops as functions of their key, through a Philox written apart from the product's."""

import math
import warnings
from itertools import count

import torch
import torch.nn.functional as F
from scipy import special, stats
from torch.utils._python_dispatch import TorchDispatchMode


def philox(counter, key):
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * c0, 2**32)
        high1, low1 = divmod(0xCD9E8D57 * c2, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def stream(key, length, bits=32):
    """As Python integers."""
    k0, k1, *calls = (word % 2**32 for word in key.tolist())
    blocks = range(-(-length * bits // 128))
    words = [word for n in blocks for word in philox((n, 0, *calls), (k0, k1))]
    if bits == 64:
        words = [low + (high << 32) for low, high in zip(words[::2], words[1::2])]
    return words[:length]


def _size(shape):
    return torch.Size([shape] if isinstance(shape, int) else shape)


def fractions(key, shape, bits, kept, offset=0.0):
    """The top `kept` bits of each word, and an offset, over 2^kept."""
    words = stream(key, _size(shape).numel(), bits)
    values = [((word >> bits - kept) + offset) / 2**kept for word in words]
    return torch.tensor(values, dtype=torch.float64).view(_size(shape))


def unit_interval(key, shape):
    return fractions(key, shape, 32, 24)


def _open_interval(key, shape, dtype):
    return fractions(key, shape, *((64, 52) if dtype == torch.float64 else (32, 32)), 0.5)


def _angle(word, bits):
    return math.tau * (word / 2**bits - (word >> bits - 1))


def uniform(shape, low=0.0, high=1.0, *, dtype=None, generator):
    dtype = dtype or torch.float32
    if dtype.is_complex:
        parts = uniform((*_size(shape), 2), low, high, dtype=dtype.to_real(), generator=generator)
        return torch.view_as_complex(parts)
    unit = fractions(generator, shape, *((64, 53) if dtype == torch.float64 else (32, 24)))
    return (low + (high - low) * unit).to(dtype)


def normal(mean=0.0, std=1.0, size=None, *, dtype=None, generator):
    spread = torch.as_tensor(mean + std)
    shape, dtype = _size(spread.shape if size is None else size), dtype or (spread * 1.0).dtype
    if dtype.is_complex:
        parts = normal(mean, std / 2**0.5, (*shape, 2), dtype=dtype.to_real(), generator=generator)
        return torch.view_as_complex(parts)
    bits, length = 64 if dtype == torch.float64 else 32, shape.numel() + shape.numel() % 2
    radii = (-2 * _open_interval(generator, length, dtype)[::2].log()).sqrt()
    angles = [_angle(word, bits) for word in stream(generator, length, bits)[1::2]]
    pairs = torch.view_as_real(torch.polar(radii, torch.tensor(angles, dtype=torch.float64)))
    return (mean + std * pairs.flatten()[: shape.numel()].view(shape)).to(dtype)


def exponential(shape, lambd=1.0, *, dtype=None, generator):
    return (-_open_interval(generator, shape, dtype).log() / lambd).to(dtype or torch.float32)


def _marsaglia_tsang(a, seed):
    d = (a + 1 if a < 1 else a) - 1 / 3
    for attempt in count():
        words = philox((attempt, 0, 0, 0), (seed % 2**32, seed >> 32))
        u = [(word + 0.5) / 2**32 for word in words]
        x = math.sqrt(-2 * math.log(u[0])) * math.cos(_angle(words[1], 32))
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(u[2]) < x * x / 2 + d - d * v + d * math.log(v):
            return d * v * (u[3] ** (1 / a) if a < 1 else 1)


def quantile_slope(a, z):
    """By differences of the distribution function. PyTorch's own has three or four digits."""
    a, z = a.numpy(), z.numpy()
    step = 1e-3 * a / (1 + a) ** 0.5

    def tail(steps):
        b = a + steps * step
        return (z < a) * special.gammainc(b, z) - (z >= a) * special.gammaincc(b, z)

    slope = (8 * (tail(1) - tail(-1)) - (tail(2) - tail(-2))) / (12 * step)
    return torch.as_tensor(-slope / stats.gamma.pdf(z, a))


def gamma(a, shape=None, dtype=None, *, generator):
    a = torch.as_tensor(a)
    a = a if shape is None else a.expand(shape)
    pairs = zip(a.flatten().tolist(), stream(generator, a.numel(), 64))
    values = torch.tensor([_marsaglia_tsang(*pair) for pair in pairs], dtype=torch.float64)
    values = values.view(a.shape)
    if a.requires_grad:
        values = values + (a - a.detach()) * quantile_slope(a.detach().double(), values)
    return values.to(dtype or a.dtype)


def bernoulli(input, *, generator):
    drawn = _open_interval(generator, input.shape, input.dtype) < input
    return drawn + 0 * input  # with a zero gradient, as PyTorch has


def randint(*args, high=None, size=None, dtype=None, generator):
    *bounds, size = (given for given in (*args, high, size) if given is not None)
    low, high = (0, *bounds)[-2:]
    bits = 32 if high - low <= 2**12 else 64
    values = [
        low + (w * (high - low) >> bits) for w in stream(generator, _size(size).numel(), bits)
    ]
    return torch.tensor(values, dtype=torch.int64).view(_size(size)).to(dtype or torch.int64)


def randperm(n, *, dtype=None, generator):
    signed = [word ^ 2**63 for word in stream(generator, n, 64)]
    return torch.tensor(sorted(range(n), key=signed.__getitem__), dtype=dtype or torch.int64)


def multinomial(input, num_samples, replacement=False, *, generator):
    weights = input.double()
    if not replacement or num_samples == 1:
        times = -torch.log1p(-_open_interval(generator, input.shape, torch.float32))
        return (weights / times).topk(num_samples).indices
    ends = weights.cumsum(-1)
    unit = fractions(generator, (*input.shape[:-1], num_samples), 64, 53)
    return torch.searchsorted(ends, unit * ends[..., -1:], right=True)


def _sizes(args, size):
    return size if size is not None else args[0] if len(args) == 1 else args


def rand(*args, size=None, **options):
    return uniform(_sizes(args, size), **options)


def randn(*args, size=None, **options):
    return normal(size=_sizes(args, size), **options)


def _like(draw):
    def reference(input, *bounds, dtype=None, memory_format=None, **options):
        drawn = draw(*bounds, size=input.shape, dtype=dtype or input.dtype, **options)
        return drawn + 0 * input.sum().real.to(drawn.dtype) if input.requires_grad else drawn

    return reference


rand_like, randn_like, randint_like = map(_like, (rand, randn, randint))


def dropout(input, p=0.5, training=True, inplace=False, *, generator):
    if not training:
        return input.clone()
    return input * (unit_interval(generator, input.shape) >= p) * (1 / (1 - p) if p < 1 else 0)


class _Draws(TorchDispatchMode):
    """Gives PyTorch's own dropouts the mask of a key."""

    def __init__(self, key):
        super().__init__()
        self.key = key

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is not torch.ops.aten.bernoulli_.float:
            return func(*args, **kwargs or {})
        mask, kept = (*args, 0.5)[:2]
        return mask.copy_(unit_interval(self.key, mask.shape) >= 1 - kept)


def _with_our_mask(function):
    def reference(*args, generator, **kwargs):
        with _Draws(generator), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the ranks that it may drop one day
            return function(*args, **kwargs)

    return reference


dropout2d, dropout3d, alpha_dropout, feature_alpha_dropout = map(
    _with_our_mask, (F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout)
)


def rrelu(input, lower=1 / 8, upper=1 / 3, training=False, inplace=False, *, generator):
    if not training:
        return F.rrelu(input, lower, upper)
    slopes = lower + (upper - lower) * unit_interval(generator, input.shape)
    return F.prelu(input.reshape(1, -1), slopes.flatten().to(input.dtype)).view(input.shape)
