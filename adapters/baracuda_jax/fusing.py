"""`fuse` on JAX arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_core import catalog
from baracuda_core.api.front import Values
from baracuda_core.api.fuse import Fused, fuse_with
from baracuda_core.api.trace import Trace
from baracuda_core.api.traced import Traced
from baracuda_core.base.forks import cached_property
from baracuda_core.base.preference import Preference
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value
from baracuda_core.catalog.op import Op
from baracuda_jax import weak_types
from baracuda_jax.default_axis import guesses_axis, on_last_axis
from baracuda_jax.front import JAX


class _Traced(Traced):
    __slots__ = ()

    @property
    def dtype(self) -> Any:
        return jax.dtypes.canonicalize_dtype(self.value.dtype.numpy)

    def apply(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        op, method = catalog.find(name), partial(super().apply, name)
        return (on_last_axis(op, method) if guesses_axis(op) else method)(*args, **kwargs)


class _Trace(Trace):
    traced_type = _Traced
    in_place = False

    @staticmethod
    def settings() -> None:
        """JAX keeps the traces itself."""

    def device(self, asked: Any) -> str:
        return super().device(None)  # XLA places the computation

    @cached_property
    def _weak(self) -> set[Value]:
        """The intermediates that JAX would type weakly."""
        return set()

    def _type_of(self, x: Any) -> Any:
        if not isinstance(x, _Traced):
            return jax.typeof(x) if isinstance(x, jax.Array | np.ndarray) else None
        source = x.value.ops is self.recorder and self.recorder.sources.get(x.value.data)
        weak = x.value in self._weak or getattr(source, "weak_type", False)
        return jax.core.ShapedArray(x.shape, x.dtype, weak_type=weak)

    def _cast(self, x: Any, dtype: Any) -> Any:
        return super().call(catalog.find("astype"), (x, dtype), None, None)

    def call(self, op: Op, values: Values, prefer: Preference | None, out: Any) -> Any:
        values, weak = weak_types.promoted(op, values, self._type_of, self._cast)
        made = super().call(op, values, prefer, out)
        self._weak.update(x.value for x in leaves(made) if weak and x.dtype != bool)
        return made

    def _run(self, values: Sequence[Value]) -> list[Any]:
        arrays = zip(values, super()._run(values))
        return [weak_types.weakened(array) if x in self._weak else array for x, array in arrays]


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
