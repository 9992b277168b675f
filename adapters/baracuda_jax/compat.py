"""Refuses a JAX that the adapter cannot work with. Imported before anything is registered.

An XLA older than our handler's FFI headers would fail to start at all once it is registered.
"""

import jax

from baracuda_core.base import versions

# What no release promises to keep.
_NEEDS = (
    "jax._src.dispatch:prim_requires_devices_during_lowering",
    "jax.experimental.custom_partitioning:SdyShardingRule",
    "jax.experimental.xla_metadata:set_xla_metadata",
    "jax.extend.core:Primitive",
    "jax.interpreters.batching:primitive_batchers",
    "jax.interpreters.mlir:register_lowering",
)

versions.require("jax", jax.__version__, _NEEDS)
