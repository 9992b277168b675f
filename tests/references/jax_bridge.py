"""JAX functions as references, on float64 PyTorch tensors and with gradients."""

import numpy as np
import torch


def via_jax(function, *tensors):
    """`function(*arrays)` must return one array."""
    import jax

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                output, ctx.pullback = jax.vjp(function, *(x.detach().numpy() for x in inputs))
            return torch.from_numpy(np.array(output))

        @staticmethod
        def backward(ctx, grad):
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                grads = ctx.pullback(np.conj(grad.resolve_conj().numpy()))
            pairs = zip(grads, ctx.needs_input_grad)
            return tuple(
                torch.as_tensor(np.conj(np.array(g))) if needed else None for g, needed in pairs
            )

    if any(x.dtype == torch.bfloat16 or "float8" in str(x.dtype) for x in tensors):
        raise NotImplementedError("NumPy has no bfloat16 or FP8")
    return Bridge.apply(*tensors)
