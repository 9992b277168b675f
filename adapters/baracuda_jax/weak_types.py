"""JAX's weak types: an array made of Python numbers takes the dtype of what it meets."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core.primitives import convert_element_type_p

from baracuda_core.api.front import Values
from baracuda_core.base.trees import leaves
from baracuda_core.catalog.op import Op
from baracuda_core.planning.flat import map_tree

_NUMBERS = {"i": 0, "f": 0.0, "c": 0j}  # by NumPy's kind
_KEEPING = ("elementwise", "shape", "indexing")  # the families whose results may be weak


@cache
def _deciding(op: Op) -> tuple[int, ...]:
    """The positions of the arguments whose dtypes give that of the call."""
    source = op.entry.dtype_from
    promotes = source == "promoted" or (op.formula and source in (None, "output"))
    names = op.promotes if promotes else [source] if source in op.names else op.operands[:1]
    return tuple(map(op.names.index, names))


def promoted(
    op: Op, values: Values, type_of: Callable[[Any], Any], cast: Callable[[Any, Any], Any]
) -> tuple[Values, bool]:
    """The arguments with weak arrays in the dtype that JAX gives them, and whether the result is
    weak. `type_of` gives an array's abstract value, and None for anything else."""
    operands = [(x, type_of(x)) for x in leaves([values[i] for i in _deciding(op)])]
    types = [found for _, found in operands if found is not None]
    strong = [x for x in types if not x.weak_type]
    weak = [_NUMBERS[x.dtype.kind] for x in types if x.weak_type and x.dtype.kind in _NUMBERS]
    numbers = [x for x, _ in operands if type(x) in (int, float, complex)]
    if not weak and (not numbers or any(jnp.issubdtype(x.dtype, jnp.inexact) for x in strong)):
        return values, False
    with jax.numpy_dtype_promotion("standard"):
        try:
            dtype, is_weak = jax.dtypes.result_type(
                *(x.dtype for x in strong), *weak, *numbers, return_weak_type_flag=True
            )
        except ValueError:  # the op says what is wrong with these dtypes
            return values, False
    # Beside a strong array with axes, the core takes a weak one with none for a number.
    as_number = not is_weak and any(x.shape for x in strong)

    def converted(x: Any) -> Any:
        if (found := type_of(x)) is None or not found.weak_type:
            return x
        return x if (found.dtype == dtype if found.shape else as_number) else cast(x, dtype)

    values = [map_tree(converted, x) if i in _deciding(op) else x for i, x in enumerate(values)]
    keeps = op.family in _KEEPING or (op.formula and not op.entry.row)
    return values, bool(is_weak and keeps and not op.of_type("dtype"))


def weakened(array: Any) -> Any:
    """Only the dtypes of Python's numbers can be weak."""
    number = _NUMBERS.get(array.dtype.kind)
    if number is None or array.dtype != jax.dtypes.result_type(number):
        return array
    return convert_element_type_p.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)
