"""Wrapping foreign arrays, and copying between devices."""

from typing import TYPE_CHECKING, Any

import numpy as np

from baracuda_core import _native, ops
from baracuda_core.api import memory
from baracuda_core.base import foreign
from baracuda_core.base.dtypes import DType, as_dtype
from baracuda_core.base.errors import ArgumentTypeError, BaracudaError
from baracuda_core.base.spec import Spec, as_device
from baracuda_core.base.trees import leaves
from baracuda_core.ir.functions import cast

if TYPE_CHECKING:
    from baracuda_core.api.tensor import Tensor


def asarray(x: Any, dtype: Any = None, *, device: Any = None) -> "Tensor":
    """`x` as a bc.Tensor, sharing its memory unless the dtype or the device must change.

    `x` is a DLPack tensor or capsule, a number or a nested list. Another library's negative
    strides are copied away.
    """
    if isinstance(x, list | tuple | int | float | complex | np.generic):
        if any(map(foreign.is_masked, set(map(type, leaves(x))))):
            raise ArgumentTypeError(f"asarray: an item of 'x' {foreign.MASKED}")
        try:
            x = np.asarray(x) if dtype is None else _converted(x, as_dtype(dtype))
        except (ValueError, OverflowError) as error:
            raise ArgumentTypeError(f"asarray: 'x' is not an array of numbers: {error}") from None
    tensor = wrapped(x)
    if tensor is not x and is_reversed(tensor):
        tensor = ops.contiguous(tensor)
    if device is not None and as_device(device) != tensor.device:
        tensor = copy_to(tensor, as_device(device))
    if dtype is not None and as_dtype(dtype) is not tensor.dtype:
        tensor = ops.astype(tensor, dtype)
    return tensor


asarray.__module__ = "baracuda_core"  # as pickles name it


def wrapped(x: Any) -> "Tensor":
    try:
        array: Any = x if isinstance(x, _native.Array) else _native.import_array(x)
    except BaracudaError as error:
        raise type(error)(f"asarray: 'x' {error}") from None
    tensor: Tensor = array
    return tensor


def is_reversed(tensor: _native.Array) -> bool:
    return any(stride < 0 for stride in tensor.strides)


def _converted(x: Any, dtype: DType) -> Any:
    """Python's integers go to an integer dtype exactly, or NumPy refuses them."""
    if dtype.kind in ("int", "uint") and all(isinstance(item, int) for item in leaves(x)):
        return np.array(x, dtype.numpy)
    found = np.asarray(x)
    return cast(found.astype(np.float64) if found.dtype == object else found, dtype)


def copy_to(tensor: "Tensor", device: str) -> "Tensor":
    """A row-major copy. One between devices is complete when this returns."""
    target = memory.empty(Spec(tensor.shape, tensor.dtype, None, device))
    copy_into(target, tensor)
    return target


def copy_into(target: "Tensor", tensor: "Tensor") -> None:
    """Both have one shape and dtype."""
    if target.device == tensor.device:
        ops.astype(tensor, target.dtype, out=target)
        return
    if target.readonly or not target.spec.is_contiguous:
        copy_into(target, copy_to(tensor, target.device))
        return
    memory.copy_bytes(target, tensor if tensor.spec.is_contiguous else ops.contiguous(tensor))
