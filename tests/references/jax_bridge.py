"""JAX functions as references, on float64 PyTorch tensors and with gradients."""

from operator import attrgetter

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten


def via_jax(function, *tensors):
    """`function(*arrays)` returns one array or several."""
    import jax

    def flat(*arrays):
        return jax.tree.leaves(function(*arrays))

    def cotangent(grad):
        if grad.is_floating_point() or grad.is_complex():
            return np.conj(grad.resolve_conj().numpy())
        return np.zeros(grad.shape, jax.dtypes.float0)

    class Bridge(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                outputs, ctx.pullback = jax.vjp(flat, *(x.detach().numpy() for x in inputs))
            made = tuple(torch.from_numpy(np.array(y)) for y in outputs)
            return made if len(made) > 1 else made[0]

        @staticmethod
        def backward(ctx, *given):
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                grads = ctx.pullback([*map(cotangent, given)])
            pairs = zip(grads, ctx.needs_input_grad)
            return tuple(
                torch.as_tensor(np.conj(np.array(g))) if needed else None for g, needed in pairs
            )

    if any(x.dtype == torch.bfloat16 or "float8" in str(x.dtype) for x in tensors):
        raise NotImplementedError("NumPy has no bfloat16 or FP8")
    return Bridge.apply(*tensors)


def from_jax(name):
    """The function `jax.<name>`, on tensors and dtypes wherever they stand among its arguments."""

    def reference(*args, **kwargs):
        import jax

        leaves, tree = tree_flatten((args, kwargs))
        tensors = {i: x for i, x in enumerate(leaves) if torch.is_tensor(x)}
        plain = [str(x).removeprefix("torch.") if type(x) is torch.dtype else x for x in leaves]

        def function(*arrays):
            given = dict(enumerate(plain)) | dict(zip(tensors, map(jax.numpy.asarray, arrays)))
            args, kwargs = tree_unflatten([*given.values()], tree)
            return attrgetter(name)(jax)(*args, **kwargs)

        return via_jax(function, *tensors.values())

    return reference
