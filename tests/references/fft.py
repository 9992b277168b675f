"""JAX's frequencies."""

import torch

from references.jax_bridge import via_jax


def _frequencies(name):
    def reference(n, d=1.0, *, dtype=None):
        import jax.numpy as jnp

        spacing = torch.as_tensor(d, dtype=torch.float64).detach()
        return via_jax(lambda d: getattr(jnp.fft, name)(n, d), spacing).to(dtype or torch.float32)

    return reference


fftfreq, rfftfreq = map(_frequencies, ("fftfreq", "rfftfreq"))
