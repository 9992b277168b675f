import numpy as np
import torch

from baracuda_core.base.dtypes import as_dtype
from conformance.runners import _from_numpy, _numpy
from conformance.samples import call
from references.jax_bridge import via_jax


def astype_samples(t, dtype):
    x = t(5, 67)
    if dtype.is_floating_point and dtype.itemsize > 1:
        x = x * 20
    yield call(x, torch.float32 if dtype != torch.float32 else torch.bfloat16)
    for target in (torch.bool, torch.int16, torch.int64, torch.float16, torch.complex128):
        yield call(x, target)


def uniform_powers(t, dtype):
    inexact = dtype.is_floating_point or dtype.is_complex
    for exponent in (0, 1, 2, 3, 5, *((0.5, -0.5, -1, -2, 1.7) if inexact else ())):
        yield call(t(33, domain=(0.1, 3)), exponent)


def integer_powers(t, dtype):
    for y in (5, 0, *((-2,) if dtype.is_floating_point or dtype.is_complex else ())):
        yield call(t(7, 149, domain=(0.5, 3)), y)


def _lax(name, x, *static):
    from jax import lax

    return via_jax(lambda array: getattr(lax, name)(array, *static), x)


def cbrt(x):
    return _lax("cbrt", x)


def integer_pow(x, y):
    return _lax("integer_pow", x, y)


def population_count(x):
    return _lax("population_count", x)


def clz(x):
    return _lax("clz", x)


def shift_right_logical(x, y):
    from jax import lax

    return via_jax(lax.shift_right_logical, *torch.broadcast_tensors(x, y))


def betainc(a, b, x):
    from jax import lax

    a, b, x = torch.broadcast_tensors(a.detach(), b.detach(), x)
    return via_jax(lambda array: lax.betainc(a.numpy(), b.numpy(), array), x)


def _exactly(name, x, *static):
    """A lax function in x's own dtype, even one that NumPy lacks."""
    import jax

    array = _numpy(x.detach().contiguous())
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        made = getattr(jax.lax, name)(array, *static)
    return _from_numpy(np.array(made))


class _Reduced(torch.autograd.Function):
    """JAX treats it as linear."""

    @staticmethod
    def forward(ctx, x, *fields):
        ctx.fields = fields
        return _exactly("reduce_precision", x, *fields)

    @staticmethod
    def backward(ctx, grad):
        return _Reduced.apply(grad, *ctx.fields), None, None


def reduce_precision(operand, exponent_bits, mantissa_bits):
    return _Reduced.apply(operand, exponent_bits, mantissa_bits)


def bitcast_convert_type(operand, new_dtype):
    return _exactly("bitcast_convert_type", operand, as_dtype(new_dtype).numpy)


def bitcast_samples(t, dtype):
    yield call(t(5, 67), getattr(torch, f"int{8 * dtype.itemsize}"))
    yield call(t(6, 5).T, torch.uint8)
    if dtype.itemsize < 8:
        yield call(t(3, 5, 8 // dtype.itemsize), torch.float64)


def nextafter(input, other):
    """Older versions of PyTorch have no derivative for it."""
    stepped = torch.nextafter(input.detach(), other.detach())
    if not input.requires_grad:
        return stepped
    return stepped + (input - input.detach()) * (input != other) + 0 * other


def pack_bits(x, bits):
    digits = x.long().numpy()[..., None] >> np.arange(bits) & 1
    digits = digits.reshape(*x.shape[:-1], x.shape[-1] * bits)
    return torch.from_numpy(np.packbits(digits, -1, bitorder="little"))


def unpack_bits(x, bits, signed=False, *, count=None):
    digits = np.unpackbits(x.numpy(), -1, bitorder="little")
    places = 1 << np.arange(bits)
    places[-1] *= -1 if signed else 1
    codes = digits.reshape(*x.shape[:-1], x.shape[-1] * 8 // bits, bits) @ places
    return torch.from_numpy(codes[..., :count]).to(torch.int8 if signed else torch.uint8)
