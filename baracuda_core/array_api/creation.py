"""Making arrays. Those made from nothing, or from host data, are on the default device."""

from typing import Any

import numpy as np

from baracuda_core import ops
from baracuda_core.api import transfer
from baracuda_core.array_api import promotion
from baracuda_core.array_api.manipulation import broadcast_arrays
from baracuda_core.array_api.promotion import NUMBERS, Array, as_shape, cast, dtype_of, result_type
from baracuda_core.base import dtypes
from baracuda_core.base.dtypes import as_dtype
from baracuda_core.base.errors import ArgumentValueError, UnsupportedError, require
from baracuda_core.base.spec import as_device
from baracuda_core.base.trees import leaves
from baracuda_core.base.value import Value


def _is_array(x: Any) -> bool:
    """NumPy's arrays count as host data."""
    return hasattr(type(x), "__dlpack__") and not isinstance(x, np.ndarray)


def _is_traced(x: Any) -> bool:
    return isinstance(getattr(x, "value", None), Value)


def _default_device() -> str:
    """Where ops put a tensor that they make, which in a fused function is beside its own."""
    return as_device(ops.empty(0).device)


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Array:
    """`obj` as an array. It shares the memory of an array or a buffer, unless it must be cast or
    moved, or `copy` is true. With `copy=False` that raises."""
    if isinstance(obj, (*NUMBERS, list, tuple, range)):
        if copy is False:
            raise ArgumentValueError(f"asarray: a {type(obj).__name__} cannot be had with no copy")
        return _from_python(obj, dtype, device)
    if not _is_array(obj):
        host = obj if isinstance(obj, np.ndarray) else np.asarray(obj)
        obj, device = transfer.wrapped(host), _default_device() if device is None else device
    elif not _is_traced(obj):
        obj = transfer.wrapped(obj)
    dtype = dtype_of(obj) if dtype is None else as_dtype(dtype)
    moves = device is not None and as_device(device) != as_device(obj.device)
    if copy is False and (moves or dtype is not dtype_of(obj)):
        raise ArgumentValueError("asarray: another dtype or device needs a copy, but copy=False")
    if moves and _is_traced(obj):
        raise UnsupportedError(f"asarray: a fused function moves nothing to {device}")
    if moves:
        return cast(transfer.copy_to(obj, as_device(device)), dtype)
    return ops.astype(obj, dtype) if copy else cast(obj, dtype)


def _from_python(obj: Any, dtype: Any, device: Any) -> Array:
    if isinstance(obj, NUMBERS):
        return full((), obj, dtype=dtype, device=device)
    if first := [x for x in leaves(obj) if _is_array(x)][:1]:
        device = first[0].device if device is None else device
        dtype = result_type(*leaves(obj)) if dtype is None else dtype
        return ops.stack([asarray(item, dtype=dtype, device=device) for item in obj])
    return transfer.asarray([*obj], dtype, device=_default_device() if device is None else device)


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """`x` in another dtype. With `copy=False` it is `x` itself where nothing changes."""
    return asarray(x, dtype=dtype, device=x.device if device is None else device, copy=copy or None)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """Another library's tensor, on its own device unless one is given."""
    return asarray(transfer.wrapped(x), device=device, copy=copy)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Array:
    """The numbers from `start`, in steps, short of `stop`. One bound alone is the stop, from 0."""
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    natural = result_type(start, stop, step)
    dtype = natural if dtype is None else as_dtype(dtype)
    if step and (stop - start) * step <= 0:
        return empty(0, dtype=dtype, device=device)
    if dtype.kind in ("uint", "complex") and dtype.itemsize > 1:
        return cast(ops.arange(start, stop, step, dtype=natural, device=device), dtype)
    return ops.arange(start, stop, step, dtype=dtype, device=device)


def _number(x: Any) -> Any:
    return x.item() if hasattr(x, "item") else x


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start`, to `stop` or to one step short of it."""
    dtype = promotion.floating(result_type(start, stop)) if dtype is None else as_dtype(dtype)
    start, stop = (x * 1.0 if isinstance(x, int) else x for x in (start, stop))
    if device is None:
        device = next((x.device for x in (start, stop) if _is_array(x)), None)
    made = ops.linspace(start, stop, num + (not endpoint), dtype=dtype, device=device)
    return made if endpoint else ops.narrow(made, 0, 0, num)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Array:
    """Ones on the diagonal `k` above the main one, and zeros elsewhere."""
    dtype = as_dtype(dtype or dtypes.float64)
    if not k and dtype.kind != "uint":
        return ops.eye(n_rows, n_cols, dtype=dtype, device=device)
    n_cols = n_rows if n_cols is None else n_cols
    rows, columns = (ops.arange(n, device=device) for n in (n_rows, n_cols))
    return cast(columns - rows[:, None] == max(min(k, n_cols), -n_rows), dtype)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array whose values are not set."""
    return ops.empty(as_shape(shape), dtype=dtype or dtypes.float64, device=device)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of zeros."""
    return ops.zeros(as_shape(shape), dtype=dtype or dtypes.float64, device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of ones."""
    return ops.ones(as_shape(shape), dtype=dtype or dtypes.float64, device=device)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """An array of one value, by default in that value's dtype."""
    shape = as_shape(shape)
    dtype = result_type(fill_value) if dtype is None else as_dtype(dtype)
    if _is_array(fill_value):
        device = fill_value.device if device is None else device
        return ops.astype(ops.broadcast_to(asarray(fill_value, device=device), shape), dtype)
    return promotion.filled(shape, fill_value, dtype, device)


def _like(x: Array, dtype: Any, device: Any) -> dict[str, Any]:
    return {"dtype": dtype or dtype_of(x), "device": x.device if device is None else device}


def empty_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """An array like `x`, whose values are not set."""
    return empty(x.shape, **_like(x, dtype, device))


def zeros_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """Zeros, like `x`."""
    return zeros(x.shape, **_like(x, dtype, device))


def ones_like(x: Array, /, *, dtype: Any = None, device: Any = None) -> Array:
    """Ones, like `x`."""
    return ones(x.shape, **_like(x, dtype, device))


def full_like(x: Array, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Array:
    """One value, like `x`."""
    return full(x.shape, fill_value, **_like(x, dtype, device))


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    """Each vector along its own axis of a grid. With "xy" the first two axes are swapped."""
    require(indexing in ("xy", "ij"), f"meshgrid: 'indexing' is {indexing!r}; use 'xy' or 'ij'")
    axes = [*range(len(arrays))]
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    lines = (
        ops.reshape(x, [-1 if d == own else 1 for d in sorted(axes)])
        for x, own in zip(arrays, axes)
    )
    return (*map(ops.clone, broadcast_arrays(*lines)),)


def tril(x: Array, /, *, k: int = 0) -> Array:
    """The matrices with zeros above the diagonal `k`."""
    return ops.tril(x, k)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """The matrices with zeros below the diagonal `k`."""
    return ops.triu(x, k)
