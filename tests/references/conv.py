"""Windows along a line, as PyTorch's on an image of height 1, and JAX's convolutions."""

import torch.nn.functional as F

from references.jax_bridge import via_jax


def unfold1d(input, kernel_size, dilation=1, padding=0, stride=1):
    return F.unfold(input.unsqueeze(-2), (1, kernel_size), (1, dilation), (0, padding), (1, stride))


def fold1d(input, output_size, kernel_size, dilation=1, padding=0, stride=1):
    windows = (1, kernel_size), (1, dilation), (0, padding), (1, stride)
    return F.fold(input, (1, output_size), *windows).squeeze(-2)


def conv_general_dilated(lhs, rhs, *args, preferred_element_type=None, **options):
    from jax import lax

    if numbers := options.get("dimension_numbers"):
        named = isinstance(numbers[0], str)
        options["dimension_numbers"] = numbers if named else lax.ConvDimensionNumbers(*numbers)
    made = via_jax(lambda x, w: lax.conv_general_dilated(x, w, *args, **options), lhs, rhs)
    return made.to(preferred_element_type or made.dtype)


def convolve1d(a, v, mode="full"):
    import jax.numpy as jnp

    return via_jax(lambda a, v: jnp.convolve(a, v, mode), a, v)
