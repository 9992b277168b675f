"""`fuse` on JAX arrays."""

from typing import Any

import jax
import jax.numpy as jnp

from baracuda_core.api.fuse import Fused, fuse_with
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import NumpyTraced
from baracuda_jax.front import JAX


class _Traced(NumpyTraced):
    __slots__ = ()

    @property
    def dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(self.value.dtype.numpy)


class _Trace(Trace):
    traced_type = _Traced
    in_place = False

    @staticmethod
    def settings() -> None:
        """JAX keeps the traces itself."""

    def device(self, asked: Any) -> str:
        return super().device(None)  # XLA places the computation


class _Fused(Fused):
    front, trace_type = JAX, _Trace

    def is_tensor(self, value: Any) -> bool:
        """A key stays a key, for `jax.random` to split."""
        if isinstance(value, jax.Array):
            is_raw_key = value.shape == (2,) and value.dtype == jnp.uint32
            return not (is_raw_key or jnp.issubdtype(value.dtype, jax.dtypes.prng_key))
        return isinstance(value, jax.ShapeDtypeStruct) or super().is_tensor(value)


fuse = fuse_with(_Fused, "baracuda_jax")
JAX.fused_type = _Fused
