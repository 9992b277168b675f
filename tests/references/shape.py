"""References of the shape family that PyTorch lacks."""

import jax.numpy as jnp
import numpy as np
import torch
from jax import enable_x64, lax

from references.jax_bridge import via_jax


def _by_parts(scatter):
    """PyTorch's own has no complex gradient."""

    def reference(input, src, *args, **kwargs):
        if not input.is_complex():
            return scatter(input, src, *args, **kwargs)
        parts = (input.real, src.real), (input.imag, src.imag)
        return torch.complex(*(scatter(*part, *args, **kwargs) for part in parts))

    return reference


slice_scatter = _by_parts(torch.slice_scatter)
select_scatter = _by_parts(torch.select_scatter)
diagonal_scatter = _by_parts(torch.diagonal_scatter)


def empty_like(*args, **kwargs):
    """With values, so that it can be differenced."""
    return torch.empty_like(*args, **kwargs).zero_()


def without_values(outputs, arguments):
    return [torch.zeros_like(x) for x in outputs]


def _starts(start_indices):
    """JAX refuses a Python int that it would clamp as an array."""
    with enable_x64(True):
        return [jnp.asarray(int(start)) for start in start_indices]


def dynamic_update_slice(operand, update, start_indices, **options):
    starts = _starts(start_indices)
    return via_jax(lambda x, y: lax.dynamic_update_slice(x, y, starts, **options), operand, update)


def dynamic_slice(operand, start_indices, slice_sizes, **options):
    starts = _starts(start_indices)
    return via_jax(lambda x: lax.dynamic_slice(x, starts, slice_sizes, **options), operand)


def dynamic_slice_in_dim(operand, start_index, *args, **options):
    (start,) = _starts([start_index])
    return via_jax(lambda x: lax.dynamic_slice_in_dim(x, start, *args, **options), operand)


def rev(operand, dimensions):
    return via_jax(lambda x: lax.rev(x, dimensions), operand)


def broadcasted_iota(dtype, shape, dimension):
    return torch.from_numpy(np.array(lax.broadcasted_iota("int32", shape, dimension))).to(dtype)
