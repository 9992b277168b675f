"""Wrapping foreign arrays, and copying between devices."""

from typing import Any

import numpy as np

from baracuda_core import _native, ops, streams
from baracuda_core.backends import backend_for
from baracuda_core.dtypes import as_dtype
from baracuda_core.errors import ArgumentTypeError, BackendError, BaracudaError
from baracuda_core.formula.functions import cast
from baracuda_core.spec import Spec, as_device
from baracuda_core.tensor import Tensor, empty


def asarray(x: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
    """`x` as a bc.Tensor, sharing its memory unless the dtype or the device must change.

    `x` is a DLPack tensor or capsule, a number or a nested list. Negative strides are copied away.
    """
    if isinstance(x, list | tuple | int | float | complex | np.generic):
        try:
            x = np.asarray(x) if dtype is None else cast(x, as_dtype(dtype))
        except (ValueError, OverflowError) as error:
            raise ArgumentTypeError(f"asarray: 'x' is not an array of numbers: {error}") from None
    try:
        tensor = x if isinstance(x, Tensor) else _native.import_array(x)
    except BaracudaError as error:
        raise type(error)(f"asarray: 'x' {error}") from None
    if any(stride < 0 for stride in tensor.strides):
        tensor = ops.contiguous(tensor)
    if device is not None and as_device(device) != tensor.device:
        tensor = copy_to(tensor, as_device(device))
    if dtype is not None and as_dtype(dtype) is not tensor.dtype:
        tensor = ops.astype(tensor, dtype)
    return tensor


def copy_to(tensor: Tensor, device: str) -> Tensor:
    """A row-major copy, which is complete when this returns."""
    target = empty(Spec(tensor.shape, tensor.dtype, None, device))
    copy_into(target, tensor)
    return target


def copy_into(target: Tensor, tensor: Tensor) -> None:
    """`target` is row-major, and no other stream is using it."""
    stream = streams.current_stream()
    if stream in streams.recording:
        if tensor.device != "cpu":
            raise BackendError("a GPU tensor has no values while a graph records; read it after")
        stream = streams.LEGACY_STREAM  # a constant of the graph, which is copied once
    source: Tensor = tensor if tensor.spec.is_contiguous else ops.contiguous(tensor)
    if source.size:
        source._export(stream, True)  # makes the stream wait for the tensor's last writer
        backend = backend_for(target.device if source.device == "cpu" else source.device)
        backend.copy(target.data_ptr, source.data_ptr, source.spec.nbytes, stream)
