"""The stream that `bc.ops` works on, and waiting for devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from baracuda_core import _native, backends
from baracuda_core.backends import faults
from baracuda_core.base.errors import ArgumentTypeError
from baracuda_core.base.spec import as_device

LEGACY_STREAM = 1
recording: set[int] = set()  # the streams that a bc.Graph is capturing


def stream_handle(value: Any) -> int:
    """Of an int, a PyTorch or CuPy stream, or anything with `__cuda_stream__`."""
    if hasattr(value, "__cuda_stream__"):
        handle = value.__cuda_stream__()[1]
    else:
        handle = getattr(value, "cuda_stream", getattr(value, "ptr", value))
    if type(handle) is not int or handle < 0:
        raise ArgumentTypeError(f"'stream' must be a CUDA stream or its handle, not {value!r}")
    return handle or LEGACY_STREAM


@contextmanager
def stream(value: Any) -> Iterator[None]:
    """Within the block, this thread's `bc.ops` calls run on the given CUDA stream."""
    previous = _native.swap_stream(stream_handle(value))
    try:
        yield
    finally:
        _native.swap_stream(previous)


def current_stream() -> int:
    handle = _native.swap_stream(0)
    _native.swap_stream(handle)
    return handle or LEGACY_STREAM


def synchronize(device: Any = None) -> None:
    """Waits for a device, or for all in use, and raises any error that a kernel has flagged."""
    waited = (
        backends.open_backends() if device is None else [backends.backend_for(as_device(device))]
    )
    for backend in waited:
        backend.synchronize()
    faults.raise_deferred()
