"""References of the shape family that PyTorch lacks."""

import torch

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


def empty_like(*args, **kwargs):
    """With values, so that it can be differenced."""
    return torch.empty_like(*args, **kwargs).zero_()


def without_values(outputs, arguments):
    return [torch.zeros_like(x) for x in outputs]


def dynamic_update_slice(operand, update, start_indices, **options):
    import jax

    def function(operand, update):
        starts = [jax.numpy.asarray(int(start)) for start in start_indices]
        return jax.lax.dynamic_update_slice(operand, update, starts, **options)

    return via_jax(function, operand, update)
