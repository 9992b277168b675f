"""Allocating the core's tensors, and moving their bytes. No op is called."""

from typing import TYPE_CHECKING

from baracuda_core import _native
from baracuda_core.api import streams
from baracuda_core.backends import backend_for
from baracuda_core.base.errors import BackendError
from baracuda_core.base.spec import Spec, ordinal_of

if TYPE_CHECKING:
    from baracuda_core.api.tensor import Tensor


def empty(spec: Spec) -> "Tensor":
    return _native.empty(spec.shape, spec.strides, spec.dtype.code, ordinal_of(spec.device))


def copy_bytes(target: _native.Array, source: _native.Array) -> None:
    """Between row-major arrays of one size, on any two devices. It is complete on return."""
    spec, stream = Spec.described(source._describe()), streams.current_stream()
    if stream in streams.recording:
        if spec.device != "cpu":
            raise BackendError("a GPU tensor has no values while a graph records; read it after")
        stream = streams.LEGACY_STREAM  # a constant of the graph, which is copied once
    if spec.size:
        source._order_before(stream, False)
        target._order_before(stream, True)
        target._tell_of_write()
        device = Spec.described(target._describe()).device if spec.device == "cpu" else spec.device
        backend_for(device).copy(target.data_ptr, source.data_ptr, spec.nbytes, stream)
