"""Baracuda's ops on JAX arrays, under jit and grad."""

import jax as _jax

from baracuda_core import QuantTensor as _QuantTensor
from baracuda_jax import compat as _compat  # noqa: F401
from baracuda_jax import front as _front
from baracuda_jax.fusing import fuse as fuse

_jax.tree_util.register_pytree_node_class(_QuantTensor)
_front.JAX.serve(globals())
