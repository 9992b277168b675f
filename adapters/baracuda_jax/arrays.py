"""JAX's arrays and their types, in the core's terms."""

from collections.abc import Sequence
from typing import Any

import jax

from baracuda_core.base import dtypes
from baracuda_core.base.spec import Spec
from baracuda_core.catalog.signature import is_tensor

_NARROWED = {
    dtypes.int64: dtypes.int32,
    dtypes.uint64: dtypes.uint32,
    dtypes.float64: dtypes.float32,
    dtypes.complex128: dtypes.complex64,
}


def as_array(operand: Any) -> Any:
    """An eager transform hands a rule a Python number as it is, which would pass for no operand."""
    return operand if is_tensor(operand) else jax.numpy.asarray(operand)


def type_of(array: Any) -> Any:
    return array if isinstance(array, jax.core.ShapedArray) else jax.typeof(array)


def spec_of(array: Any) -> Spec:
    if isinstance(array, Spec):
        return array
    aval = type_of(array)
    spec = Spec(aval.shape, aval.dtype)
    spec.weak = aval.weak_type and not aval.shape
    return spec


def has_x64() -> bool:
    return bool(jax.dtypes.canonicalize_dtype("int64") == "int64")


def narrowed(spec: Spec, x64: bool) -> Spec:
    """As XLA holds a result."""
    return Spec(spec.shape, spec.dtype if x64 else _NARROWED.get(spec.dtype, spec.dtype))


def is_traced(arrays: Sequence[Any]) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def varying_axes(arrays: Sequence[Any]) -> frozenset[str]:
    """The mesh axes over which any of the arrays differs, inside shard_map."""
    return frozenset().union(*(type_of(array).manual_axis_type.varying for array in arrays))


def varying_over(axes: frozenset[str], array: Any) -> Any:
    """The transpose of this cast is the psum that a replicated input's gradient needs."""
    missing = tuple(sorted(axes - varying_axes([array]), key=str)) if axes else ()
    return jax.lax.pcast(array, missing, to="varying") if missing else array
