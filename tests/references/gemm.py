"""Products that PyTorch lacks on the CPU, written with its plain ops."""

from functools import partial

import torch
import torch.nn.functional as F

from conformance.samples import call
from references.fp8 import spread
from references.jax_bridge import via_jax

ACTIVATIONS = {
    None: lambda y: y,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
BYTE = {torch.int8: (-128, 127), torch.uint8: (0, 255)}


def dot_general(lhs, rhs, *args, **kwargs):
    from jax import lax

    return via_jax(lambda a, b: lax.dot_general(a, b, *args, **kwargs), lhs, rhs)


def vecdot(x, y, *, dim=-1):
    if x.is_floating_point() or x.is_complex():
        return torch.linalg.vecdot(x, y, dim=dim)
    return (x * y).sum(dim, dtype=x.dtype)


def linear_activation(x, weight, bias=None, activation="relu"):
    return ACTIVATIONS[activation](F.linear(x, weight, bias))


def gated_mlp(x, gate_weight, up_weight, down_weight, residual=None, activation="silu"):
    gate = {**ACTIVATIONS, "silu": F.silu}[activation](F.linear(x, gate_weight))
    y = F.linear(gate * F.linear(x, up_weight), down_weight)
    return y if residual is None else y + residual


def _scaled(codes, scale, recipe):
    """The summed axis of `codes` is last."""
    if recipe == "BlockWise1x128":
        return codes.double() * spread(scale, codes.shape, (1, 128))
    if recipe == "BlockWise128x128":
        return codes.double() * spread(scale.T, codes.shape, (128, 128))
    return codes.double() * scale.reshape(-1, 1)


def scaled_mm(
    a, b, scale_a, recipe_a, scale_b, recipe_b, bias=None, output_dtype=torch.bfloat16, **options
):
    y = _scaled(a, scale_a, recipe_a) @ _scaled(b.permute(1, 0), scale_b, recipe_b).T
    y = ACTIVATIONS[options.get("activation")](y if bias is None else y + bias)
    return y if a.dtype == torch.float64 else y.to(output_dtype)


def scaled_samples(t, dtype):
    def scale(*shape):
        return t(*shape, domain=(0.5, 2), dtype=torch.float32)

    def operands(m, k, n):
        return t(m, k), t(n, k, dtype=torch.float8_e4m3fn).T

    whole = scale(), "TensorWise", scale(), "TensorWise"
    by_rows = scale(24, 1), "RowWise", scale(1, 32), "RowWise"
    bias, single = t(32, dtype=torch.bfloat16), {"output_dtype": torch.float32}
    yield call(*operands(24, 64, 32), *by_rows, bias=bias)
    yield call(*operands(24, 64, 32), *whole, bias=bias, activation="relu")
    yield call(*operands(24, 64, 32), *by_rows[:2], *whole[2:], activation="gelu")
    yield call(*operands(24, 64, 32), *whole, bias=bias.float(), **single)
    yield call(*operands(1, 32, 16), *whole, output_dtype=torch.float16, use_fast_accum=True)
    yield call(t(5, 7), t(7, 3), *whole, **single)
    yield call(t(5, 0), t(0, 32), *whole, bias=bias)
    ones = torch.ones(()), "TensorWise", torch.full((), 0.125), "TensorWise"
    exact = (x.float().round().to(x.dtype) for x in operands(8, 16, 16))
    yield call(*exact, *ones, output_dtype=torch.float8_e4m3fn)
    lines, squares = "BlockWise1x128", "BlockWise128x128"
    yield call(*operands(24, 144, 32), scale(24, 2), lines, scale(4, 1), squares, bias=bias)
    yield call(*operands(5, 130, 9), scale(2, 5).T, lines, scale(9, 2), lines, **single)
    half = {"output_dtype": torch.float16, "activation": "silu"}
    yield call(*operands(130, 16, 8), scale(1, 2), squares, scale(8, 1), lines, **half)
    yield call(t(5, 0), t(0, 32), scale(5, 0), lines, scale(0, 1), squares, bias=bias)


def int8_gemm(a, b, bias=None, c=None, *, alpha=1, beta=1, activation=None, out_dtype=None):
    y = alpha * (a.long() @ b.long()).double()
    y = y + (0 if c is None else beta * c.double()) + (0 if bias is None else bias)
    y, dtype = ACTIVATIONS[activation](y), out_dtype or a.dtype
    if not dtype.is_floating_point:
        y = y.round().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return y.to(dtype)


def _float_epilogue(rows, columns):
    tensors = {"bias": torch.randn(columns), "c": torch.randn(rows, columns)}
    scalars = {"alpha": torch.tensor(0.01), "beta": torch.tensor(-0.5)}
    return {**tensors, **scalars, "activation": "silu", "out_dtype": torch.float32}


def int8_samples(t, dtype):
    def full(*shape, dtype=dtype):
        return t(*shape, domain=BYTE[dtype], dtype=dtype)

    def bias(n):
        return t(n, dtype=torch.int32) / 2

    yield call(full(19, 48), full(32, 48).T, out_dtype=torch.int32)
    yield call(t(130, 16), t(16, 16), bias(16), t(130, 16), alpha=0.5, beta=-2)
    yield call(full(5, 400), full(400, 7, dtype=torch.uint8), out_dtype=torch.int32)
    yield call(full(5, 9, dtype=torch.uint8), full(9, 3), bias(3), alpha=2**-7, activation="relu")
    yield call(t(5, 9), t(9, 3), alpha=0.01, activation="gelu", out_dtype=torch.float32)
    yield call(t(2, 0), t(0, 16), bias(16))
    yield call(t(5, 9), t(9, 3), **_float_epilogue(5, 3))


def unpacked(packed, signed):
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).to(torch.int8)
    return (nibbles << 4) >> 4 if signed else nibbles


def int4_gemm(a, b, bias=None, c=None, *, signed=True, out_dtype=None, **options):
    if c is not None and out_dtype is None:
        c = unpacked(c, signed)
    a, b = unpacked(a, signed), unpacked(b.T, signed).T
    y = int8_gemm(a, b, bias, c, out_dtype=out_dtype or torch.int32, **options)
    if out_dtype:
        return y
    y = y.clamp(*((-8, 7) if signed else (0, 15))) & 15
    return (y[:, 0::2] | y[:, 1::2] << 4).to(torch.uint8)


def int4_samples(t, dtype):
    full = partial(t, domain=BYTE[dtype])
    bias = t(12, dtype=torch.int32) / 2
    yield call(full(19, 16), full(12, 16).T, bias, full(19, 6), alpha=1 / 32, beta=0.5)
    yield call(full(5, 150), full(150, 7), out_dtype=torch.int32)
    yield call(full(5, 3), full(3, 7), signed=False, out_dtype=torch.int32)
    yield call(full(5, 3), full(3, 12), bias, full(5, 6), alpha=1 / 64, signed=False)
    yield call(full(5, 3), full(3, 7), **_float_epilogue(5, 7))


def binary_gemm(a, b):
    differing = a[:, :, None] ^ b
    return sum((differing >> bit & 1).sum(1) for bit in range(8)).int()


def sparse24_compress(weight):
    n, k = weight.shape
    groups = weight.reshape(n, k // 4, 4)
    places = groups.abs().sort(descending=True, stable=True).indices[..., :2].sort().values
    shifted = places.view(n, k // 8, 4) << torch.arange(0, 8, 2, device=weight.device)
    return groups.gather(2, places).view(n, k // 2), shifted.sum(2).to(torch.uint8)


def sparse24_gemm(input, values, positions, bias=None):
    n, k = len(values), input.shape[-1]
    shifts = torch.arange(0, 8, 2, device=input.device)
    places = (positions[..., None].long() >> shifts & 3).reshape(n, k // 4, 2)
    weight = values.new_zeros(n, k // 4, 4).scatter(2, places, values.reshape(places.shape))
    return F.linear(input, weight.view(n, k), bias)


def sparse_samples(t, dtype):
    yield call(t(3, 5, 80), *sparse24_compress(t(21, 80)), t(21))
    yield call(t(130, 16), *sparse24_compress(t(3, 16)))
    yield call(t(320), *sparse24_compress(t(136, 320)))
    yield call(t(2, 0), *sparse24_compress(t(3, 0)), t(3))
