"""References of the shape family that PyTorch lacks."""

import torch

from references.jax_bridge import via_jax


def slice_scatter(input, src, *args, **kwargs):
    """PyTorch's own has no complex gradient."""
    if not input.is_complex():
        return torch.slice_scatter(input, src, *args, **kwargs)
    parts = (input.real, src.real), (input.imag, src.imag)
    return torch.complex(*(torch.slice_scatter(*part, *args, **kwargs) for part in parts))


def dynamic_update_slice(operand, update, start_indices, **options):
    import jax

    def function(operand, update):
        starts = [jax.numpy.asarray(int(start)) for start in start_indices]
        return jax.lax.dynamic_update_slice(operand, update, starts, **options)

    return via_jax(function, operand, update)
